"""A small network that only finds speech. A study's method is the expert on that speech."""

from functools import partial
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from streamd.features.layout import F0_HZ, LEVEL_DB, LOG_MEL, VOICING

from ..augment.batches import Batches
from ..augment.dataset import Dataset
from ..nets.network import BLOCK_FRAMES, STEP_FRAMES
from ..packaging.to_onnx import export_network
from ..training.loop import run_training

_BANDS = 30  # At either rate these lie in the telephone band, which is all that it is taught on.
_WIDTH = 48
_ROWS, _STEPS = 8, 500
_LEARNING_RATE = 1e-2


class _Gate(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.stem = nn.Linear(STEP_FRAMES * (_BANDS + 3), _WIDTH)
        self.lstm = nn.LSTM(_WIDTH, _WIDTH, batch_first=True)
        self.head = nn.Linear(_WIDTH, 1)

    def logits(self, frames: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        """For each step; and the next state."""
        mel = frames[..., LOG_MEL : LOG_MEL + _BANDS]
        inputs = [
            (mel - mel.amax(-1, keepdim=True)).clamp(min=-60) / 15 + 1.5,
            frames[..., LEVEL_DB, None].clamp(min=-60) / 15 + 1.5,
            frames[..., F0_HZ, None].clamp(max=1),
            frames[..., VOICING, None],
        ]
        steps = torch.cat(inputs, -1).reshape(frames.shape[0], -1, self.stem.in_features)
        hidden, memory = self.lstm(
            F.silu(self.stem(steps)), (state[None, :, :_WIDTH], state[None, :, _WIDTH:])
        )
        return self.head(hidden)[..., 0], torch.cat(memory, -1)[0]

    def forward(self, frames: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        logits, state = self.logits(frames, state)
        blocks = frames.shape[0], -1, BLOCK_FRAMES // STEP_FRAMES
        return logits.sigmoid().reshape(*blocks).mean(2), state


class _Worker:
    def __init__(self, gate: _Gate, dataset: Dataset, rate: int, seed: list[int]) -> None:
        self._gate, self._batches = gate, Batches(dataset, _ROWS, seed, rate)
        self._state = torch.zeros(_ROWS, 2 * _WIDTH)

    def __call__(self) -> dict[str, Tensor]:
        frames, _, speech, fresh, *_ = map(torch.from_numpy, self._batches.draw())
        logits, state = self._gate.logits(frames, self._state * ~fresh[:, None])
        self._state = state.detach()
        return {"speech": F.binary_cross_entropy_with_logits(logits, speech.float())}


def train_gate(dataset: Dataset, rate: int, checkpoint: Path) -> bytes:
    """The network's ONNX file, for features at `rate`."""
    torch.manual_seed(0)
    gate = _Gate()
    optimiser = torch.optim.AdamW(gate.parameters(), _LEARNING_RATE)
    worker = partial(_Worker, gate, dataset, rate)
    run_training(
        "learning to find speech", gate, [optimiser], worker, {"speech": 1}, _STEPS, checkpoint
    )
    return export_network(gate.eval(), [torch.zeros(2, 2 * _WIDTH)], ())
