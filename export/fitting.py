"""Small convex fits, with every class counting alike."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F


class Head(NamedTuple):
    """A linear layer from an embedding to logits."""

    matrix: Tensor  # [width, outputs]
    bias: Tensor

    def __call__(self, embeddings: Tensor) -> Tensor:
        return embeddings @ self.matrix + self.bias


def balanced_weights(
    accents: np.ndarray, speakers: np.ndarray, factors: np.ndarray | float = 1.0
) -> Tensor:
    """Weights that sum to 1, equally for each class, and that favour no talkative speaker much.
    Within a class they are in proportion to `factors`."""
    weights = factors * np.bincount(speakers)[speakers] ** -0.5
    weights /= np.bincount(accents, weights)[accents]
    return torch.tensor(weights / weights.sum(), dtype=torch.float32)


def set_by_least_squares(layer: nn.Linear, inputs: Tensor, outputs: Tensor) -> None:
    """By ridge regression, for inputs of about unit variance."""
    x = F.pad(inputs, (0, 1), value=1)
    fitted = torch.linalg.solve(x.T @ x + 1e-2 * len(x) * torch.eye(x.shape[1]), x.T @ outputs)
    layer.load_state_dict({"weight": fitted[:-1].T, "bias": fitted[-1]})


def minimise(parameters: list[Tensor], loss: Callable[[], Tensor]) -> None:
    optimiser = torch.optim.LBFGS(parameters, max_iter=150, line_search_fn="strong_wolfe")

    def closure() -> Tensor:
        optimiser.zero_grad()
        value = loss()
        value.backward()
        return value

    optimiser.step(closure)


def fit_head(
    embeddings: Tensor, targets: Tensor, weights: Tensor, decay: float, fixed: Tensor | None = None
) -> Head:
    """Weighted logistic regression to the probabilities `targets` [rows, outputs].

    If the first outputs' logits are `fixed`, the head gives only the others.
    """
    fixed = targets[:, :0] if fixed is None else fixed
    outputs = targets.shape[1] - fixed.shape[1]
    centre, scale = embeddings.mean(0), embeddings.std(0) + 1e-6
    inputs = (embeddings - centre) / scale
    matrix = torch.zeros(inputs.shape[1], outputs, requires_grad=True)
    bias = torch.zeros(outputs, requires_grad=True)

    def loss() -> Tensor:
        logits = torch.cat([fixed, inputs @ matrix + bias], 1)
        errors = F.cross_entropy(logits, targets, reduction="none")
        return errors @ weights + decay * matrix.square().sum()

    minimise([matrix, bias], loss)
    unscaled = matrix.detach() / scale[:, None]
    return Head(unscaled, bias.detach() - centre @ unscaled)
