"""One student under several teachers in turn."""

import copy
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from torch import Tensor, nn

from .teacher import Teacher

RESUMED_RATE = 0.6  # Of the learning rate: a student that knows much is changed gently.

type Weights = dict[str, Tensor]


class Round[T: Teacher](NamedTuple):
    teacher: T
    steps: int
    checkpoint: Path
    late: bool = False


def blend(student: nn.Module, before: Weights, after: Weights, share: float) -> None:
    """Set the weights to lie `share` of the way from `before` to `after`."""
    student.load_state_dict({name: before[name].lerp(after[name], share) for name in after})


def averaging[R: Round](student: nn.Module, rounds: list[R], share: float) -> Iterator[R]:
    """Each round, for the caller to train in. Of the change that a late one makes to the weights,
    only `share` is kept: the point between does better on new speakers than its end."""
    for own in rounds:
        before = copy.deepcopy(student.state_dict())
        yield own
        if own.late:
            blend(student, before, student.state_dict(), share)
