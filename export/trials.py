"""Trials, one per speaker, and the conditions that they are heard under."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np
import scipy.signal
import soxr

from .corpus import RATE, Clip, mu_law, read_audio

WIDE_RATE = 16000
_MAX_S = 20


class Trial(NamedTuple):
    accent: str
    free_speech: bool  # Not the one paragraph that the Speech Accent Archive's speakers read.
    samples: np.ndarray  # At WIDE_RATE.


def make_trials(clips: list[Clip]) -> list[Trial]:
    """Each speaker's clips, joined in manifest order and cut to 20 s."""
    speakers = defaultdict(list)
    for clip in clips:
        speakers[clip.speaker].append(clip)
    trials = []
    for own in speakers.values():
        samples = np.zeros(0, np.float32)
        for clip in own:
            if len(samples) < _MAX_S * WIDE_RATE:
                samples = np.concatenate([samples, read_audio(clip.path, WIDE_RATE)])
        trials.append(
            Trial(own[0].accent, own[0].corpus != "accent_archive", samples[: _MAX_S * WIDE_RATE])
        )
    return trials


def telephone(samples: np.ndarray) -> np.ndarray:
    return mu_law(soxr.resample(samples, WIDE_RATE, RATE))


def with_noise(samples: np.ndarray, noise: np.ndarray, snr_db: float) -> np.ndarray:
    noise = np.resize(noise, len(samples))
    return samples + noise * (samples.std() / (noise.std() + 1e-9) * 10 ** (-snr_db / 20))


def in_room(samples: np.ndarray, response: np.ndarray) -> np.ndarray:
    heard = scipy.signal.fftconvolve(samples, response)[: len(samples)]
    return heard * (samples.std() / heard.std())
