"""What the student learns from: Whisper's frame features, and an accent head fitted on them.

The head is linear in the mean of the frames. So each frame has logits of its own, and the soft
label of any stretch of speech is the softmax of their mean.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from .corpus import LABELS
from .tape import OUTSIDE, UNLABELLED, Tape

ENCODERS = {"openai/whisper-small": (7, 9), "openai/whisper-base": (4,)}
COMPONENTS = 256
_PIECE_STEPS = 100
_CHUNK_STEPS = 50_000
_WEIGHT_DECAY = 0.08


class Targets(NamedTuple):
    components: Tensor  # [steps, COMPONENTS], of unit variance overall.
    logits: Tensor  # [steps, labels], for equal priors.


def pieces(tape: Tape) -> list[np.ndarray]:
    """Each labelled speaker's steps of speech, in pieces of about 4 s."""
    labelled = (tape.accent != UNLABELLED) & (tape.accent != OUTSIDE)
    steps = np.flatnonzero(labelled & (tape.speech > 0.5))
    steps = steps[np.argsort(tape.speaker[steps], kind="stable")]
    speakers = np.split(steps, np.flatnonzero(np.diff(tape.speaker[steps])) + 1)
    return [p for s in speakers for p in np.array_split(s, max(round(len(s) / _PIECE_STEPS), 1))]


def balanced_weights(accents: np.ndarray, speakers: np.ndarray) -> Tensor:
    """Weights that sum to 1, equally for each class, and that favour no talkative speaker much."""
    weights = np.bincount(speakers)[speakers] ** -0.5
    weights /= np.bincount(accents, weights)[accents]
    return torch.tensor(weights / weights.sum(), dtype=torch.float32)


def minimise(parameters: list[Tensor], loss: Callable[[], Tensor]) -> None:
    optimiser = torch.optim.LBFGS(parameters, max_iter=150, line_search_fn="strong_wolfe")

    def closure() -> Tensor:
        optimiser.zero_grad()
        value = loss()
        value.backward()
        return value

    optimiser.step(closure)


def fit_head(means: Tensor, accents: np.ndarray, speakers: np.ndarray) -> tuple[Tensor, Tensor]:
    """Class-balanced logistic regression: (matrix [width, labels], bias)."""
    centre, scale = means.mean(0), means.std(0)
    inputs, weights = (means - centre) / scale, balanced_weights(accents, speakers)
    matrix = torch.zeros(means.shape[1], len(LABELS), requires_grad=True)
    bias = torch.zeros(len(LABELS), requires_grad=True)

    def loss() -> Tensor:
        errors = F.cross_entropy(inputs @ matrix + bias, torch.tensor(accents), reduction="none")
        return errors @ weights + _WEIGHT_DECAY * matrix.square().sum()

    minimise([matrix, bias], loss)
    unscaled = matrix.detach() / scale[:, None]
    return unscaled, bias.detach() - centre @ unscaled


def make_targets(tape: Tape, encoded: list[Tensor]) -> Targets:
    """`encoded` holds each encoder's frames. Validation speakers are not fitted on."""

    def frames(steps: np.ndarray | slice) -> Tensor:
        return torch.cat([part[steps] for part in encoded], 1).float()

    train = [piece for piece in pieces(tape) if not tape.validation[piece[0]]]
    first = [piece[0] for piece in train]
    means = torch.stack([frames(piece).mean(0) for piece in train])
    matrix, bias = fit_head(means, tape.accent[first], tape.speaker[first])

    sample = frames(np.flatnonzero((tape.speech > 0.5) & ~tape.validation)[::20])
    centre, scale = sample.mean(0), sample.std(0)
    variances, axes = torch.linalg.eigh(torch.cov(((sample - centre) / scale).T))
    variances, axes = variances[-COMPONENTS:], axes[:, -COMPONENTS:]
    # Half-way to white, or a few components would be the whole loss.
    axes = axes / scale[:, None] * variances**-0.25 / variances.sqrt().mean().sqrt()

    components, logits = [], []
    for start in range(0, len(tape.speech), _CHUNK_STEPS):
        chunk = frames(slice(start, start + _CHUNK_STEPS))
        components.append(((chunk - centre) @ axes).bfloat16())
        logits.append(chunk @ matrix + bias)
    return Targets(torch.cat(components), torch.cat(logits))
