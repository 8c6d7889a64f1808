"""Small convex fits, with every class counting alike."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

_FOREIGN_WEIGHT = 0.2  # All the labels together have 1.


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


def fit_head(
    means: Tensor,
    accents: np.ndarray,
    speakers: np.ndarray,
    labels: int,
    decay: float,
    foreign: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """Class-balanced logistic regression: (matrix [width, labels], bias).

    It is taught that all the labels are alike in the `foreign` rows.
    """
    centre, scale = means.mean(0), means.std(0) + 1e-6
    inputs, weights = (means - centre) / scale, balanced_weights(accents, speakers)
    outside = None if foreign is None else (foreign - centre) / scale
    matrix = torch.zeros(means.shape[1], labels, requires_grad=True)
    bias = torch.zeros(labels, requires_grad=True)

    def loss() -> Tensor:
        errors = F.cross_entropy(inputs @ matrix + bias, torch.tensor(accents), reduction="none")
        total = errors @ weights + decay * matrix.square().sum()
        if outside is not None:
            total -= _FOREIGN_WEIGHT * (outside @ matrix + bias).log_softmax(1).mean()
        return total

    minimise([matrix, bias], loss)
    unscaled = matrix.detach() / scale[:, None]
    return unscaled, bias.detach() - centre @ unscaled
