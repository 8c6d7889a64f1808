"""The engine against ECAPA-TDNN.

Usage: python -m benchmarks.engine DATA
"""

import sys
from functools import partial
from pathlib import Path

import numpy as np

from streamd import Classifier
from streamd.engine import Engine
from streamd.inference.model import Model

from .ecapa import PEER, ecapa_jobs
from .timing import CLIP_S, compare, print_table, speech


def through_python(classifier: Classifier, samples: np.ndarray, rate: int, packets: int) -> None:
    stream = classifier.stream(rate)
    for packet in np.split(samples, packets):
        stream.push(packet)
    stream.end()


def live(model: Model, audio: np.ndarray, rate: int) -> None:
    """The rows of `audio` as streams that arrive in 100 ms packets."""
    engine, names = Engine(model), [str(i) for i in range(len(audio))]
    for name in names:
        engine.open(name, rate)
    for packets in np.split(audio, CLIP_S * 10, 1):
        for name, packet in zip(names, packets, strict=True):
            engine.push(name, packet)
        engine.step()
    for name in names:
        engine.close(name, "ended")


if __name__ == "__main__":
    data, model = Path(sys.argv[1]), Model("light")
    calls = speech(data, 64, 8000)
    alone = partial(through_python, Classifier("light"), speech(data, 1, 48000)[0])
    jobs = ecapa_jobs(data) | {
        "The engine, 64 streams, 100 ms packets at 8 kHz": (
            partial(live, model, calls, 8000),
            64 * CLIP_S,
        ),
        "`Classifier`, 20 ms pushes at 48 kHz": (partial(alone, 48000, CLIP_S * 50), CLIP_S),
        "`Classifier`, one push at 48 kHz": (partial(alone, 48000, 1), CLIP_S),
    }
    print_table(compare(jobs), PEER)
