"""Train the network to follow the teacher."""

import copy
import logging
from collections.abc import Iterator
from functools import partial
from itertools import chain, islice, tee
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ..augment.batches import Batches
from ..augment.dataset import Dataset
from ..compute import DEVICE, batches_from, mixed_precision
from ..fitting import set_by_least_squares
from ..nets.network import Network
from .loop import muon_and_adam, run_training
from .losses import DistillationLoss
from .rounds import RESUMED_RATE, Round, Weights, averaging, blend
from .teacher import COMPONENTS, Teacher
from .validation import BestCheckpoint, Validation

_ROWS = 24
_RUN_BATCHES = 50  # A repeated batch comes again this many batches later.
_READ_OUT_ROWS = 384
_LEARNING_RATE = 2e-3
_LATE_SHARE = 1 / 3
_KEPT_SHARES = 0.55, 0.7, 0.85, 1
_CHOSEN_FROM = 0.75  # The share of the steps before which no checkpoint is chosen.
_LOSS_WEIGHTS = {
    **{"components": 3.0, "frames": 0.7, "soft": 0.5, "hard": 0.1, "speech": 0.7},
    **{"english_frames": 0.25, "english": 0.3},
}
_SHARES = torch.tensor([0.2, 0.4, 0.4], device=DEVICE)  # The CNN, the LSTM, and the two fused.

_log = logging.getLogger(__name__)


class Student(nn.Module):
    """The network, and the read-out that only training needs."""

    def __init__(self, labels: int, english: bool) -> None:
        super().__init__()
        self.network = Network(labels, english)
        self.components = nn.Linear(self.network.lstm_head.in_features, COMPONENTS)

    @torch.no_grad()
    def start_from(self, start: Network, dataset: Dataset, teacher: Teacher) -> None:
        """Take the layers of `start`, and fit the read-outs to the teacher by least squares:
        random ones would undo what the layers know."""
        network, renewed = self.network, ("cnn_head", "lstm_head", "english_head")
        kept = {name: w for name, w in start.state_dict().items() if not name.startswith(renewed)}
        network.load_state_dict(kept, strict=False)
        batch = Batches(dataset, _READ_OUT_ROWS, [0]).draw()
        output = network(torch.from_numpy(batch.frames), network.new_state(_READ_OUT_ROWS))
        speech, targets = torch.from_numpy(batch.speech > 0.5), teacher.teach(batch)
        window, hidden = (part[speech] for part in output.hidden)
        for layer, inputs, taught in (
            (network.cnn_head, window, targets.logits),
            (network.lstm_head, hidden, targets.logits),
            (network.english_head, hidden, targets.english),
            (self.components, hidden, targets.components),
        ):
            if layer is not None and taught is not None:
                outputs = taught.cpu()[speech].reshape(len(inputs), -1)
                set_by_least_squares(layer, inputs, outputs)


def _taught_batches(batches: Batches, teacher: Teacher) -> Iterator[tuple[Any, ...]]:
    """Each batch's frames, source, speech and fresh rows, and its targets. Batches are repeated
    in runs and in order, so that a row still goes on from one to the next."""
    taught = ((*batch[:4], teacher.teach(batch)) for batch in batches_from(batches.draw))
    while True:
        yield from chain(*tee(islice(taught, _RUN_BATCHES), teacher.repeats))


class _Worker:
    """Carries each row's state from batch to batch."""

    def __init__(
        self, student: Student, dataset: Dataset, teacher: Teacher, seed: list[int]
    ) -> None:
        self._student, self._criterion = student, DistillationLoss(dataset, teacher)
        self._batches = _taught_batches(Batches(dataset, _ROWS, seed), teacher)
        self._state = [part.to(DEVICE) for part in student.network.new_state(_ROWS)]

    def __call__(self) -> dict[str, Tensor]:
        frames, source, speech, fresh, taught = next(self._batches)
        carried, speech = ~fresh.to(DEVICE)[:, None, None], speech.float().to(DEVICE)
        with mixed_precision():
            state = [part * carried for part in self._state]
            output = self._student.network(frames.to(DEVICE), state)
            components = self._student.components(output.hidden[-1])
        self._state = [part.detach() for part in output.state]
        accents = output.accents.float()
        accents = torch.cat([accents, accents.mean(2, keepdim=True)], 2)
        losses = self._criterion.accent(taught, source, speech, components, accents, _SHARES)
        losses |= self._criterion.english(taught, source, speech, output.english)
        return losses | {
            "speech": F.binary_cross_entropy_with_logits(output.speech.float(), speech)
        }


def _keep_best_share(student: Student, initial: Weights, validation: Validation) -> None:
    """Of the change from the `initial` weights. All of it may overfit the training speakers."""
    trained, losses = copy.deepcopy(student.state_dict()), {}
    for share in _KEPT_SHARES:
        blend(student, initial, trained, share)
        losses[share] = validation.loss(student.network)
    blend(student, initial, trained, best := min(losses, key=losses.__getitem__))
    _log.info("kept %g of the change, with a validation loss of %.3f", best, losses[best])


def distil(
    dataset: Dataset, rounds: list[Round], validation: Validation, start: Network | None = None
) -> Network:
    """From random weights, or from those of `start`."""
    torch.manual_seed(0)
    student = Student(len(dataset.corpus.labels), dataset.has_foreign)
    if start:
        student.start_from(start, dataset, rounds[0].teacher)
    initial = copy.deepcopy(student.to(DEVICE).state_dict())
    for own in averaging(student, rounds, _LATE_SHARE):
        resumed = own.late or start is not None
        worker = partial(
            _Worker, student, dataset.in_more_rooms() if resumed else dataset, own.teacher
        )
        optimisers = muon_and_adam(student, _LEARNING_RATE * (RESUMED_RATE if resumed else 1))
        first_step, path = round(_CHOSEN_FROM * own.steps), own.checkpoint.with_suffix(".best.pt")
        best = BestCheckpoint(validation, student, first_step, path)
        run_training(
            *("distilling", student, optimisers, worker, _LOSS_WEIGHTS, own.steps, own.checkpoint),
            partial(best.consider, student.network),
        )
        best.restore()
    if start:
        _keep_best_share(student, initial, validation)
    return student.network.cpu().eval()
