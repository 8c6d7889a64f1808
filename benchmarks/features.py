"""All the features against the fastest peer for each, on 16 kHz speech.

Usage: python -m benchmarks.features DATA
"""

import sys
from functools import partial
from pathlib import Path

import librosa
import numpy as np
import opensmile
import parselmouth

from streamd.features import extract
from streamd.features.analyser import Analyser

from .timing import CLIP_S, compare, print_table, speech

RATE = 16000
PEERS = {
    "librosa MFCC": lambda x: librosa.feature.mfcc(
        y=x, sr=RATE, n_mfcc=13, n_mels=40, n_fft=512, win_length=400, hop_length=160
    ),
    "librosa YIN": lambda x: librosa.yin(
        x, sr=RATE, fmin=60, fmax=500, frame_length=640, hop_length=160
    ),
    "Praat formants": lambda x: parselmouth.Sound(x, RATE).to_formant_burg(0.01, 5, 5500),
}


def live(audio: np.ndarray, frames: int) -> None:
    """The rows of `audio` as a batch of streams, this many frames at a time."""
    analyser = Analyser(RATE)
    states, size = analyser.new_states(len(audio)), analyser.samples_for(frames)
    for start in range(0, audio.shape[1] - size, frames * analyser.hop_samples):
        analyser(audio[:, start : start + size], states)


if __name__ == "__main__":
    audio = speech(Path(sys.argv[1]), 64, RATE)
    smile = opensmile.Smile(
        opensmile.FeatureSet.eGeMAPSv02, opensmile.FeatureLevel.LowLevelDescriptors
    )
    whole = PEERS | {
        "openSMILE eGeMAPS": partial(smile.process_signal, sampling_rate=RATE),
        "streamd `extract`": partial(extract, rate=RATE),
    }
    jobs = {
        name: (lambda job=job: [job(x) for x in audio[:8]], 8 * CLIP_S)
        for name, job in whole.items()
    }
    for streams, frames in (64, 20), (64, 2), (1, 20), (1, 2):
        name = f"streamd kernels, {frames * 10} ms blocks, batch of {streams}"
        jobs[name] = partial(live, audio[:streams], frames), streams * CLIP_S
    costs = compare(jobs)
    print_table({"the three peers": sum(costs[name] for name in PEERS)} | costs, "the three peers")
