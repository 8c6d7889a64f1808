"""The speaker encoder: a small causal CNN that runs beside the accent network, in its graph.

The accent network is taught to ignore who speaks, so the encoder reads the features directly. It
sees under half a second, so that its output changes soon after the speaker does.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from streamd.features.layout import MEL_BANDS

from .network import STEP_FRAMES, Dilated, by_step, normalise

EMBEDDING = 96
_WIDTH, _WIDE = 160, 448
_DILATIONS = (1, 2, 5)
_PITCH_TRACKS = slice(13, 16)  # Of the LSTM's inputs: whether voiced, F0 and the voicing.
_COLUMNS = MEL_BANDS + 1 + 3


class SpeakerEncoder(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.stem = nn.Linear(STEP_FRAMES * _COLUMNS, 2 * _WIDTH)
        self.project = nn.Linear(2 * _WIDTH, _WIDTH)
        self.convolutions: Any = nn.ModuleList(Dilated(_WIDTH, _WIDTH, lag) for lag in _DILATIONS)
        self.widen = nn.Linear(_WIDTH, _WIDE)
        self.embed = nn.Linear(_WIDE, EMBEDDING)

    def new_state(self, streams: int) -> list[Tensor]:
        return [layer.new_past(streams) for layer in self.convolutions]

    def forward(self, frames: Tensor, state: list[Tensor]) -> tuple[Tensor, list[Tensor]]:
        """Each step's share of a speaker vector [streams, steps, EMBEDDING], and the next state."""
        spectrum, tracks = normalise(frames)
        steps = torch.cat([spectrum, tracks[..., _PITCH_TRACKS]], -1)
        hidden = self.project(F.relu(self.stem(by_step(steps, _COLUMNS))))
        pasts = []
        for convolution, past in zip(self.convolutions, state, strict=True):
            change, past = convolution(F.layer_norm(hidden, (_WIDTH,)), past)
            hidden = hidden + F.relu(change)
            pasts.append(past)
        return self.embed(F.relu(self.widen(F.layer_norm(hidden, (_WIDTH,))))), pasts
