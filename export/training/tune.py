"""Fine-tune the expert: on augmented windows of speech, it follows the teacher and the labels."""

from functools import partial
from itertools import cycle

import numpy as np
import scipy.signal
import torch
from torch import Tensor, nn

from ..augment.augmenter import Augmenter
from ..augment.channels import synthetic_room
from ..augment.dataset import Dataset
from ..compute import DEVICE, WORKERS, batches_from, mixed_precision
from ..data.audio import STEP_SAMPLES
from ..fitting import set_by_least_squares
from ..nets.expert import Embedder, pool_to_steps
from ..packaging.folder import WINDOW_SAMPLES
from .loop import Worker, run_training
from .losses import DistillationLoss
from .rounds import RESUMED_RATE, Round, averaging
from .teacher import Targets

# The rows of a batch, and the steps of its windows, which are as long as those that are served.
_SHAPES = (10, 75), (10, 75), (15, 50), (15, 50), (24, 30)
_READ_OUT_ROWS = 240
_ROOM_SHARE = 0.15
_FROZEN_LAYERS = 1
_TEMPO = 1.5
_LATE_SHARE = 1 / 2
_LEARNING_RATE, _READ_OUT_RATE = 1.5e-4, 2e-4
_LOSS_WEIGHTS = {
    **{"components": 3.0, "frames": 0.3, "soft": 0.7, "hard": 0.1},
    **{"english_frames": 0.1, "english": 0.1},
}


class Windows:
    """Speech with the pauses cut out, as the expert is served it."""

    def __init__(self, dataset: Dataset, seed: list[int]) -> None:
        self._dataset, self._rng = dataset, np.random.default_rng(seed)
        self._augmenter = Augmenter(dataset, self._rng)
        self._spoken = np.flatnonzero(dataset.corpus.speech > 0.3)

    def _window(self, length: int) -> tuple[np.ndarray, np.ndarray]:
        corpus, rng = self._dataset.corpus, self._rng
        start, count = self._dataset.random_step(rng), length * 5 // 4  # For the highest speed.
        at = min(int(np.searchsorted(self._spoken, start)), len(self._spoken) - 1)
        near = self._spoken[max(at - count, 0) : at + count]
        own = near[corpus.speaker[near] == corpus.speaker[self._spoken[at]]]
        steps = np.resize(own[-count:], count)
        speech = self._dataset.random_version(rng).reshape(-1, STEP_SAMPLES)[steps].ravel()
        if rng.random() < _ROOM_SHARE:
            speech = scipy.signal.fftconvolve(speech, synthetic_room(rng))[: len(speech)]
        samples = self._augmenter.window(speech)
        offsets = (np.arange(length) + 0.5) * len(speech) / len(samples)
        return samples[: length * STEP_SAMPLES], steps[offsets.astype(int)]

    def draw(self, rows: int, length: int = WINDOW_SAMPLES // STEP_SAMPLES) -> tuple[Tensor, ...]:
        """Samples [rows, length * STEP_SAMPLES], and the steps of the corpus that they hold."""
        windows = [self._window(length) for _ in range(rows)]
        return tuple(torch.from_numpy(np.stack(part)) for part in zip(*windows, strict=True))


class _Student(nn.Module):
    """The embedder, and a read-out of its kept layers that starts as the least-squares fit to
    these windows' targets. A random one would undo what the layers know."""

    centre: Tensor
    scale: Tensor

    def __init__(
        self, embedder: Embedder, targets: Targets, samples: Tensor, source: Tensor
    ) -> None:
        super().__init__()
        self.embedder = embedder
        parts = [part[source.flatten()].float() for part in targets if part is not None]
        parts = [part.reshape(len(part), -1) for part in parts]
        self._widths = [part.shape[1] for part in parts]
        frames = torch.cat([self._frames(own) for own in samples.split(16)]).flatten(0, 1).cpu()
        self.register_buffer("centre", frames.mean(0))
        self.register_buffer("scale", frames.std(0) + 1e-3)
        self.read_out = nn.Linear(frames.shape[1], sum(self._widths))
        set_by_least_squares(
            self.read_out, (frames - self.centre) / self.scale, torch.cat(parts, 1)
        )
        embedder.layers[_FROZEN_LAYERS:].requires_grad_()

    def _frames(self, samples: Tensor) -> Tensor:
        """[windows, steps, width]."""
        with mixed_precision():
            frames = torch.cat(self.embedder.frames(samples.to(DEVICE)), 2).float()
        return pool_to_steps(frames, samples.shape[1] // STEP_SAMPLES)

    def forward(self, samples: Tensor) -> Targets:
        frames = (self._frames(samples) - self.centre) / self.scale
        with mixed_precision():
            components, logits, *english = self.read_out(frames).float().split(self._widths, 2)
        return Targets(components, logits, english[0][..., 0] if english else None)


def _worker(student: _Student, dataset: Dataset, targets: Targets, seed: list[int]) -> Worker:
    criterion = DistillationLoss(dataset, targets)
    windows, shapes = Windows(dataset, seed), cycle(_SHAPES[:: -1 if seed[1] % 2 else 1])
    batches = batches_from(lambda: windows.draw(*next(shapes)))

    def losses() -> dict[str, Tensor]:
        samples, source = next(batches)
        (components, logits, english), taught = student(samples), targets.at(source)
        speech, shares = torch.ones(source.shape, device=DEVICE), torch.ones(1, device=DEVICE)
        found = criterion.accent(taught, source, speech, components, logits[:, :, None], shares)
        return found | criterion.english(taught, source, speech, english)

    return losses


def _optimisers(student: _Student, share: float) -> list[torch.optim.Optimizer]:
    inner = list(student.embedder.parameters())
    parts = [(inner[i::WORKERS], _LEARNING_RATE) for i in range(WORKERS)]
    return [
        torch.optim.AdamW(own, share * rate, (0.9, 0.98), fused=True)
        for own, rate in [*parts, (list(student.read_out.parameters()), _READ_OUT_RATE)]
    ]


def tune(embedder: Embedder, dataset: Dataset, rounds: list[Round[Targets]]) -> None:
    """Changes `embedder`, and gives it fewer frames for each second, which then costs less."""
    embedder.tempo = _TEMPO
    torch.manual_seed(0)
    windows = Windows(dataset, [0]).draw(min(_READ_OUT_ROWS, 8 * rounds[0].steps))
    student = _Student(embedder.to(DEVICE), rounds[0].teacher, *windows)
    for own in averaging(student.to(DEVICE), rounds, _LATE_SHARE):
        worker = partial(_worker, student, dataset, own.teacher)
        optimisers, doing = (
            _optimisers(student, RESUMED_RATE if own.late else 1),
            "tuning the expert",
        )
        run_training(doing, student, optimisers, worker, _LOSS_WEIGHTS, own.steps, own.checkpoint)
    embedder.cpu().requires_grad_(False)
