"""An embedder that predicts the teacher's targets from augmented audio."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ..compute import DEVICE, mixed_precision
from ..data.audio import STEP_SAMPLES
from ..fitting import set_by_least_squares
from ..nets.expert import Embedder
from .teacher import Targets

_WINDOW_STEPS = 70  # About as long as the windows that it is tuned on.


class TunedEncoder(nn.Module):
    """The embedder, and a read-out of its kept layers that starts as the least-squares fit to
    the targets of these windows. A random one would undo what the layers know."""

    centre: Tensor
    scale: Tensor

    def __init__(self, embedder: Embedder, samples: Tensor, taught: Targets) -> None:
        super().__init__()
        self.embedder = embedder
        frames = torch.cat([self._frames(own) for own in samples.split(16)]).flatten(0, 1).cpu()
        parts = [part.reshape(len(frames), -1).cpu() for part in taught if part is not None]
        self._widths = [part.shape[1] for part in parts]
        self.register_buffer("centre", frames.mean(0))
        self.register_buffer("scale", frames.std(0) + 1e-3)
        self.read_out = nn.Linear(frames.shape[1], sum(self._widths))
        set_by_least_squares(
            self.read_out, (frames - self.centre) / self.scale, torch.cat(parts, 1)
        )

    def _frames(self, samples: Tensor) -> Tensor:
        """[windows, steps, width]."""
        with mixed_precision():
            frames = torch.cat(self.embedder.frames(samples.to(DEVICE)), 2).float()
        steps = samples.shape[1] // STEP_SAMPLES
        return F.adaptive_avg_pool1d(torch.eye(frames.shape[1]), steps).T.to(DEVICE) @ frames

    def forward(self, samples: Tensor) -> Targets:
        """For each step of each window."""
        frames = (self._frames(samples) - self.centre) / self.scale
        with mixed_precision():
            components, logits, *english = self.read_out(frames).float().split(self._widths, 2)
        return Targets(components, logits, english[0][..., 0] if english else None)

    @torch.no_grad()
    def teach(self, samples: Tensor, positions: Tensor) -> Targets:
        """The targets at `positions` [rows, outputs], which are steps of the rows of `samples`.
        The rows are encoded a window at a time."""
        size, rows = _WINDOW_STEPS * STEP_SAMPLES, torch.arange(len(samples))[:, None]
        windows = samples.unfold(1, size, size)
        found = self(windows.flatten(0, 1))
        return found.at(
            (rows * windows.shape[1] + positions // _WINDOW_STEPS, positions % _WINDOW_STEPS)
        )
