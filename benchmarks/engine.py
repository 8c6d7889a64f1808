"""The engine against SpeechBrain's ECAPA-TDNN in the CommonAccent configuration.

Usage: pip install --no-deps speechbrain && python -m benchmarks.engine DATA
"""

import sys
from functools import partial
from pathlib import Path
from unittest.mock import MagicMock

import numpy as np
import torch

from streamd.engine import Engine
from streamd.inference.model import Model

from .timing import CLIP_S, compare, print_table, speech


def ecapa() -> torch.nn.Module:
    """With random weights, which cost what trained ones do."""
    for unused in "torchaudio", "hyperpyyaml", "sentencepiece":
        sys.modules[unused] = MagicMock(__version__="2.9.0", __spec__=MagicMock())
    from speechbrain.lobes.features import Fbank
    from speechbrain.lobes.models.ECAPA_TDNN import ECAPA_TDNN, Classifier

    embedding = ECAPA_TDNN(80, channels=[1024, 1024, 1024, 1024, 3072], lin_neurons=192)
    return torch.nn.Sequential(Fbank(n_mels=80), embedding, Classifier(192, out_neurons=16)).eval()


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
    data, model, peer = Path(sys.argv[1]), Model("light"), torch.inference_mode()(ecapa())
    calls = speech(data, 64, 8000)
    jobs = {
        "ECAPA-TDNN": (partial(peer, torch.from_numpy(speech(data, 1, 16000))), CLIP_S),
        "`light`, 64 streams at 8 kHz": (partial(live, model, calls, 8000), 64 * CLIP_S),
        "`light`, one stream at 48 kHz": (
            partial(live, model, speech(data, 1, 48000), 48000),
            CLIP_S,
        ),
    }
    print_table(compare(jobs), "ECAPA-TDNN")
