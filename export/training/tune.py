"""Fine-tune an encoder: on augmented windows of speech, it follows the teacher and the labels."""

from functools import partial
from itertools import cycle

import numpy as np
import scipy.signal
import torch
from torch import Tensor

from ..augment.augmenter import Augmenter
from ..augment.channels import synthetic_room
from ..augment.dataset import Dataset
from ..compute import DEVICE, WORKERS, batches_from
from ..data.audio import STEP_SAMPLES
from ..nets.expert import Embedder
from ..packaging.folder import WINDOW_SAMPLES
from .loop import Worker, run_training
from .losses import DistillationLoss
from .rounds import RESUMED_RATE, Round, averaging
from .tuned_encoder import TunedEncoder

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


def _worker(
    student: TunedEncoder, dataset: Dataset, criterion: DistillationLoss, seed: list[int]
) -> Worker:
    windows, shapes = Windows(dataset, seed), cycle(_SHAPES[:: -1 if seed[1] % 2 else 1])
    batches = batches_from(lambda: windows.draw(*next(shapes)))

    def losses() -> dict[str, Tensor]:
        samples, source = next(batches)
        (components, logits, english), taught = student(samples), criterion.targets.at(source)
        speech, shares = torch.ones(source.shape, device=DEVICE), torch.ones(1, device=DEVICE)
        found = criterion.accent(taught, source, speech, components, logits[:, :, None], shares)
        return found | criterion.english(taught, source, speech, english)

    return losses


def _optimisers(student: TunedEncoder, share: float) -> list[torch.optim.Optimizer]:
    inner = list(student.embedder.parameters())
    parts = [(inner[i::WORKERS], _LEARNING_RATE) for i in range(WORKERS)]
    return [
        torch.optim.AdamW(own, share * rate, (0.9, 0.98), fused=True)
        for own, rate in [*parts, (list(student.read_out.parameters()), _READ_OUT_RATE)]
    ]


def tune(embedder: Embedder, dataset: Dataset, rounds: list[Round]) -> TunedEncoder:
    """Changes `embedder`, and gives it fewer frames for each second, which then costs less."""
    embedder.tempo = _TEMPO
    torch.manual_seed(0)
    samples, source = Windows(dataset, [0]).draw(min(_READ_OUT_ROWS, 8 * rounds[0].steps))
    student = TunedEncoder(embedder.to(DEVICE), samples, rounds[0].targets.at(source))
    embedder.layers[_FROZEN_LAYERS:].requires_grad_()
    for own in averaging(student.to(DEVICE), rounds, _LATE_SHARE):
        worker = partial(_worker, student, dataset, DistillationLoss(dataset, own.targets))
        optimisers, doing = (
            _optimisers(student, RESUMED_RATE if own.late else 1),
            "tuning",
        )
        run_training(doing, student, optimisers, worker, _LOSS_WEIGHTS, own.steps, own.checkpoint)
    return student.cpu().requires_grad_(False)
