"""Harder conditions for a trial: other gains, lost packets, noise and rooms."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from ..augment.channels import in_room
from ..data.audio import RATE
from ..data.trials import WIDE_RATE, telephone

_PACKET_SAMPLES = RATE // 50


class Condition(NamedTuple):
    title: str
    # From a trial's number, its wideband samples, and those of another trial.
    apply: Callable[[int, np.ndarray, np.ndarray], np.ndarray]
    rate: int = RATE


def _mixed(samples: np.ndarray, other: np.ndarray, snr_db: float) -> np.ndarray:
    other = np.resize(other, len(samples))
    return telephone(samples + other * (samples.std() / (other.std() + 1e-9) / 10 ** (snr_db / 20)))


def _lossy(seed: int, samples: np.ndarray, share: float) -> np.ndarray:
    call = telephone(samples)
    arrived = np.random.default_rng(seed).random(len(call) // _PACKET_SAMPLES + 1) >= share
    return call * np.repeat(arrived, _PACKET_SAMPLES)[: len(call)]


def conditions(noises: Sequence[np.ndarray], rooms: Sequence[np.ndarray]) -> dict[str, Condition]:
    """`noises` and `rooms` are at WIDE_RATE, and may be empty."""
    found = {
        "wideband": Condition("Wideband", lambda i, x, _: x, WIDE_RATE),
        "quiet": Condition("Gain of -30 dB", lambda i, x, _: telephone(x * 10 ** (-30 / 20))),
        "loud": Condition("Gain of +6 dB", lambda i, x, _: telephone(x * 10 ** (6 / 20))),
        "packet_loss": Condition("5% of 20 ms packets lost", lambda i, x, _: _lossy(i, x, 0.05)),
        "second_talker": Condition("A second speaker 12 dB down", lambda i, x, y: _mixed(x, y, 12)),
    }
    if noises:
        found["noise"] = Condition(
            "Noise at 10 dB SNR", lambda i, x, _: _mixed(x, noises[i % len(noises)], 10)
        )
    if rooms:
        found["rooms"] = Condition(
            "In rooms", lambda i, x, _: telephone(in_room(x, rooms[i % len(rooms)]))
        )
    return found
