"""The quiet gate: it finds the blocks that need no features and no network.

A line is quiet while its level is steady in both a low and a high band. Speech never is, and line
noise, hum and silence are, at any gain.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from .compiling import cached, compiled
from .layout import AFTER_S, FRAME_RATE

RANGE_DB, HOLD_S = 4.0, 0.6
_LEVEL_FRAMES = 4  # A level is measured over 40 ms.
_TAPS = 8
_FLOOR = 1e-8  # A power of -80 dB, so that the last bit of a silent line counts as steady.


@cached(fastmath=True)
def _is_steady(
    samples: np.ndarray, levels: np.ndarray, count: int, size: int, ratio: float
) -> bool:
    """Shift the powers of the last `count` stretches of `size` samples into `levels` [2, n]."""
    kept = levels.shape[1] - count
    for i in range(kept):
        levels[0, i], levels[1, i] = levels[0, i + count], levels[1, i + count]
    for part in range(count):
        x = samples[len(samples) - (count - part) * size - _TAPS :]
        low = high = np.float32(0)
        for i in range(size):
            slow = x[i] + x[i + 1] + x[i + 2] + x[i + 3] - x[i + 4] - x[i + 5] - x[i + 6] - x[i + 7]
            fast = x[i + 7] - x[i + 6]
            low += slow * slow
            high += fast * fast
        levels[0, kept + part], levels[1, kept + part] = low / size / _TAPS, high / size / 2
    for band in range(2):
        if levels[band, 0] < 0:  # The first block: there is no earlier one to compare it with.
            for i in range(kept):
                levels[band, i] = levels[band, kept]
        least = most = levels[band, 0]
        for level in levels[band]:
            least, most = min(least, level), max(most, level)
        if most + _FLOOR > ratio * (least + _FLOOR):
            return False
    return True


@functools.cache
def _kernel() -> Callable[..., Any]:
    return compiled(_is_steady, np.zeros(1, np.float32), np.zeros((2, 1), np.float32), 1, 1, 1.0)


class QuietGate:
    """For one channel. It is quiet once its levels have stayed within `range_db` for `hold_s`."""

    def __init__(
        self, rate: int, block_frames: int, range_db: float = RANGE_DB, hold_s: float = HOLD_S
    ) -> None:
        count = max(block_frames // _LEVEL_FRAMES, 1)
        size = block_frames * rate // FRAME_RATE // count
        blocks = max(round(hold_s * FRAME_RATE / block_frames), 2)
        self._arguments = (
            np.full((2, blocks * count), -1, np.float32),
            count,
            size,
            10 ** (range_db / 10),
        )
        self._is_steady = _kernel()

    def is_quiet(self, samples: np.ndarray) -> bool:
        """`samples` are all that the next block's frames read, as contiguous float32."""
        return self._is_steady(samples, *self._arguments)


def processed_blocks(samples: np.ndarray, rate: int, block_frames: int) -> np.ndarray:
    """For each block of a recording, whether the engine would process it. Training uses this.

    As in the engine, the last quiet block before a sound is kept.
    """
    gate, size = QuietGate(rate, block_frames), block_frames * rate // FRAME_RATE
    ahead = round(AFTER_S * rate) - rate // FRAME_RATE
    padded = np.pad(samples.astype(np.float32), (0, size + ahead))
    starts = range(0, len(samples), size)
    kept = np.array([not gate.is_quiet(padded[at : at + size + ahead]) for at in starts], bool)
    kept[:-1] |= kept[1:]
    return kept
