"""A teacher that is given the student's own augmented audio: an expert, in 8 bits."""

import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
from torch import Tensor

from streamd.inference.sessions import open_session

from ..augment.batches import Batch, Batches
from ..augment.dataset import Dataset
from ..data.audio import STEP_SAMPLES
from ..data.corpus import Corpus
from ..nets.expert import pool_to_steps
from ..packaging.expert_graph import heads_of, with_frames
from .teacher import Targets, principal_axes

_WINDOW_STEPS = 70  # Half a row, and about as long as the windows that an expert is tuned on.
_SAMPLED_ROWS = 256  # For the principal components.


class TunedTeacher:
    """Its targets are the principal components of the expert's frames, and its heads' logits for
    each frame. As in `teacher_targets`, the mean of each position in a window is removed."""

    repeats = 5  # A batch costs it several times what it costs the student.

    def __init__(self, expert: bytes, dataset: Dataset) -> None:
        graph, self._outputs = with_frames(expert)
        self._session, self._heads = open_session(graph), heads_of(expert)
        batch = Batches(dataset, _SAMPLED_ROWS, [1]).draw()
        frames, index = self._encode(batch)
        self._offsets = frames.mean(0) - frames.mean((0, 1))
        sample = (frames - self._offsets)[index][torch.from_numpy(batch.speech > 0.5)]
        self._centre = sample.mean(0)
        self._axes = principal_axes(sample - self._centre)
        self._of_speech = self._targets(sample)

    def _frames(self, window: np.ndarray) -> np.ndarray:
        return np.hstack(self._session.run(self._outputs, {"samples": window}))

    def _encode(self, batch: Batch) -> tuple[Tensor, tuple[Tensor, Tensor]]:
        """The frames [windows, _WINDOW_STEPS, width] of the windows that hold speech, and for each
        of the batch's outputs, its window and its step. An output that is in none of them has
        next to no weight in the losses, and is given another window's."""
        samples, positions, speech = map(
            torch.as_tensor, (batch.samples, batch.positions, batch.speech)
        )
        size = _WINDOW_STEPS * STEP_SAMPLES
        windows = samples.unfold(1, size, size)
        own = torch.arange(len(windows))[:, None] * windows.shape[1] + positions // _WINDOW_STEPS
        # A batch with no speech still has its likeliest window encoded.
        spoken = own[speech >= speech.max().clamp(max=0.3)].unique()
        with ThreadPoolExecutor(os.process_cpu_count()) as pool:
            frames = np.stack([*pool.map(self._frames, windows.flatten(0, 1)[spoken].numpy())])
        numbers = torch.searchsorted(spoken, own).clamp(max=len(spoken) - 1)
        index = numbers, positions % _WINDOW_STEPS
        return pool_to_steps(torch.from_numpy(frames), _WINDOW_STEPS), index

    def _targets(self, frames: Tensor) -> Targets:
        english = self._heads.get("english")
        return Targets(
            (frames - self._centre) @ self._axes,
            self._heads["logits"](frames),
            english(frames)[..., 0] if english else None,
        )

    def of_speech(self, corpus: Corpus) -> Targets:
        return self._of_speech

    def teach(self, batch: Batch) -> Targets:
        frames, index = self._encode(batch)
        return self._targets(frames - self._offsets).at(index)
