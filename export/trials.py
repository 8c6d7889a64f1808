"""Trials, one per speaker, and what the streaming engine makes of them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import soxr

from streamd.engine import Engine
from streamd.events import Event

from .audio import RATE, mu_law, read_audio
from .manifest import Clip, grouped
from .selection import shuffled_speakers

WIDE_RATE = 16000
_MAX_S = 20


@dataclass(frozen=True)
class Trial:
    clip: Clip  # The speaker's first.
    samples: np.ndarray  # At WIDE_RATE.


def make_trials(clips: Sequence[Clip]) -> Iterator[Trial]:
    """Each speaker's clips, joined in manifest order and cut to 20 s. The accents come mixed."""
    speakers = grouped(clips, "speaker")
    for name in shuffled_speakers(clips):
        samples = np.zeros(0, np.float32)
        for clip in speakers[name]:
            if len(samples) < _MAX_S * WIDE_RATE:
                samples = np.concatenate([samples, read_audio(clip.path, WIDE_RATE, _MAX_S + 1)])
        yield Trial(speakers[name][0], samples[: _MAX_S * WIDE_RATE])


def telephone(samples: np.ndarray) -> np.ndarray:
    return mu_law(soxr.resample(samples, WIDE_RATE, RATE))


def listen(engine: Engine, audio: Sequence[np.ndarray], rate: int = RATE) -> list[list[Event]]:
    """Each recording's events, all heard as one batch of streams."""
    for i, samples in enumerate(audio):
        engine.open(str(i), rate)
        engine.push(str(i), samples)
    events: list[list[Event]] = [[] for _ in audio]
    for event in engine.step():
        events[int(event.stream)].append(event)
    return [own + engine.close(str(i), "ended") for i, own in enumerate(events)]
