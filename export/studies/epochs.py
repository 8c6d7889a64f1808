"""Training a study's network, with a checkpoint after each epoch."""

import copy
import math
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from ..compute import mixed_precision
from ..data.audio import progress
from ..data.stages import save
from ..fitting import balanced_weights
from .networks import Classic
from .windows import Windows

_ROWS = 32
_PATIENCE_EPOCHS = 3


class _Examples:
    def __init__(self, network: Classic, windows: Windows) -> None:
        self._network, self._accents = network, torch.from_numpy(windows.accents)
        self.sequences = [network.sequence(window).half() for window in windows.inputs]
        self._weights = balanced_weights(windows.accents, windows.speakers) * len(self._accents)

    def losses(self, seed: int) -> Iterator[Tensor]:
        """The loss of each batch. Its sequences are of similar length, and cut to the shortest."""
        rng, lengths = np.random.default_rng(seed), np.array(list(map(len, self.sequences)))
        order = np.argsort(lengths + rng.random(len(lengths)))
        batches = np.array_split(order, math.ceil(len(order) / _ROWS))
        for i in rng.permutation(len(batches)):
            rows = batches[i]
            inputs = torch.stack([self.sequences[row][: lengths[rows].min()] for row in rows])
            with mixed_precision():
                logits = self._network.classify(inputs.float())
            errors = F.cross_entropy(logits.float(), self._accents[rows], reduction="none")
            yield (errors * self._weights[rows]).mean()


def fit(network: Classic, train: Windows, held_out: Windows, epochs: int, checkpoint: Path) -> None:
    """A network that stops early keeps the epoch that did best on `held_out`."""
    examples, validation = _Examples(network, train), _Examples(network, held_out)
    frames = torch.cat(examples.sequences[:: len(train.inputs) // 500 + 1]).float()
    network.centre, network.scale = frames.mean(0), frames.std(0) + 1e-3
    optimiser = network.OPTIMISER(network.parameters(), network.LEARNING_RATE)
    history, best = list[float](), network.state_dict()
    if checkpoint.exists():
        history, best, latest, moments = torch.load(checkpoint)
        network.load_state_dict(latest)
        optimiser.load_state_dict(moments)

    for epoch in progress(range(len(history), epochs), "epochs"):
        if network.STOPS_EARLY and history and epoch - np.argmin(history) > _PATIENCE_EPOCHS:
            break
        network.train()
        for loss in examples.losses(epoch):
            optimiser.zero_grad()
            loss.backward()
            torch.nn.utils.clip_grad_norm_(network.parameters(), 1.0)
            optimiser.step()
        network.eval()
        with torch.no_grad():
            history.append(float(sum(validation.losses(0))))
        if not network.STOPS_EARLY or history[-1] == min(history):
            best = copy.deepcopy(network.state_dict())
        save(checkpoint, [history, best, network.state_dict(), optimiser.state_dict()])
    network.load_state_dict(best)
    network.eval()
