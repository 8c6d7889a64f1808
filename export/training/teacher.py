"""What the student learns from: Whisper's frame features, and linear heads fitted on them.

The heads are linear in the mean of the frames. So each frame has logits of its own, and the soft
label of any stretch of speech is the softmax of their mean.
"""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from ..augment.batches import Batch
from ..augment.dataset import Dataset
from ..compute import DEVICE
from ..data.corpus import Corpus
from ..data.stages import Stages
from ..fitting import Head
from .heads import accent_head, english_head

COMPONENTS = 256
_PIECE_STEPS = 100
_SAMPLED_STEPS = 40_000
_WEIGHT_DECAY = 0.08

type Encoders = Mapping[str, tuple[int, ...]]  # The layers to take from each Whisper model.


class Teacher(Protocol):
    @property
    def repeats(self) -> int:
        """How many times a student learns each batch that this has taught."""

    def of_speech(self, corpus: Corpus) -> Targets:
        """The targets of a sample of steps of speech."""

    def teach(self, batch: Batch) -> Targets:
        """The targets of each of the batch's outputs, in float32 on DEVICE."""


class Targets(NamedTuple):
    """Distillation targets. Computed ahead from a whole corpus's clean speech, they serve as a
    `Teacher`."""

    components: Tensor  # [steps, COMPONENTS], of unit variance overall.
    logits: Tensor  # [steps, labels], for equal priors.
    english: Tensor | None = None  # Logits [steps], if the corpus has foreign speech.

    def at(self, index: Tensor | tuple[Tensor, ...]) -> Targets:
        """Those of some steps, in float32 on DEVICE."""
        return Targets(*(part[index].to(DEVICE).float() for part in self if part is not None))

    @property
    def repeats(self) -> int:
        return 1

    def of_speech(self, corpus: Corpus) -> Targets:
        return self.at(_sampled_speech(corpus))

    def teach(self, batch: Batch) -> Targets:
        return self.at(torch.as_tensor(batch.source))


def _sampled_speech(corpus: Corpus) -> Tensor:
    speech = np.flatnonzero(corpus.speech > 0.5)
    return torch.from_numpy(speech[:: max(len(speech) // _SAMPLED_STEPS, 1)])


class _Frames:
    """The encoders' frames side by side, a clip at a time, with each clip's steps in the corpus.
    They are on DEVICE.

    The mean of each position is removed: it tells where a frame lay in the encoder's input, and
    nothing of the speech.
    """

    def __init__(self, encoded: list[list[Tensor]]) -> None:
        from ..nets.whisper import PIECE_STEPS, positions

        self._clips = list(zip(*encoded, strict=True))
        self._positions = [
            torch.tensor(np.concatenate(positions(len(c[0]))), device=DEVICE) for c in self._clips
        ]
        self.width = sum(part.shape[1] for part in self._clips[0])
        sums = torch.zeros(PIECE_STEPS, self.width, device=DEVICE)
        for frames, own in self._joined():
            sums.index_add_(0, own, frames.float())
        counts = torch.cat(self._positions).bincount(minlength=PIECE_STEPS)
        self._means = sums / counts.clamp(min=1)[:, None]

    def _joined(self) -> Iterator[tuple[Tensor, Tensor]]:
        for parts, own in zip(self._clips, self._positions, strict=True):
            yield torch.cat([part.to(DEVICE) for part in parts], 1), own

    def __iter__(self) -> Iterator[tuple[slice, Tensor]]:
        start = 0
        for frames, own in self._joined():
            yield slice(start, start := start + len(own)), frames - self._means[own]


def principal_axes(sample: Tensor, earlier: Tensor | None = None) -> Tensor:
    """The principal axes of `sample`, turned to lie closest to the components `earlier`, so that a
    student's read-out still fits."""
    scale = sample.std(0)
    variances, axes = torch.linalg.eigh(torch.cov((sample / scale).T))
    variances, axes = variances[-COMPONENTS:], axes[:, -COMPONENTS:]
    # Half-way to white, or a few components would be the whole loss.
    axes = axes / scale[:, None] * variances**-0.25 / variances.sqrt().mean().sqrt()
    if earlier is not None:
        left, _, right = torch.linalg.svd((sample @ axes).T @ earlier.to(sample))
        axes = axes @ left @ right
    return axes


def _make_targets(dataset: Dataset, frames: _Frames, earlier: Targets | None) -> Targets:
    corpus = dataset.corpus
    pieces = corpus.pieces(_PIECE_STEPS)
    piece_of = torch.full((len(corpus.speech),), len(pieces))
    for i, piece in enumerate(pieces):
        piece_of[piece] = i
    sampled = torch.zeros(len(corpus.speech), dtype=torch.bool)
    sampled[_sampled_speech(corpus)] = True
    sums, samples = torch.zeros(len(pieces) + 1, frames.width, device=DEVICE), []
    for steps, own in frames:
        sums.index_add_(0, piece_of[steps].to(DEVICE), own)
        samples.append(own[sampled[steps]])

    means = sums[:-1].cpu() / torch.tensor([len(piece) for piece in pieces])[:, None]
    first = np.array([piece[0] for piece in pieces])
    heads = [accent_head(dataset, first, means, _WEIGHT_DECAY)]
    heads += [english_head(dataset, first, means)] if dataset.has_foreign else []
    centre = (sample := torch.cat(samples)).mean(0)
    axes = principal_axes(sample - centre, earlier.components[sampled] if earlier else None)
    heads = [Head(*(part.to(DEVICE) for part in head)) for head in heads]
    clips = [[((x - centre) @ axes).bfloat16(), *(head(x) for head in heads)] for _, x in frames]
    components, logits, *english = (torch.cat(part).cpu() for part in zip(*clips, strict=True))
    return Targets(components, logits, english[0][:, 0] if english else None)


def _encode(encoder: Any, corpus: Corpus, indices: Any) -> list[Tensor]:
    return encoder.encode([corpus.audio[i] for i in indices])


def teacher_targets(
    dataset: Dataset, teachers: Sequence[Encoders], stages: Stages
) -> list[Targets]:
    """The targets of each of `teachers`, for a student to learn in turn."""
    corpus, targets = dataset.corpus, list[Targets]()

    def make(encoders: Encoders) -> tuple[Any, ...]:
        from ..nets.whisper import Encoder  # Importing transformers is slow.

        # Later teachers too, so that a wrong name is refused before the slow part.
        loaded = {item: Encoder(*item) for own in teachers[len(targets) :] for item in own.items()}
        shared = stages.root()
        encoded = [
            shared.given(item).cached_each(
                "frames", corpus.keys, partial(_encode, loaded[item], corpus)
            )
            for item in encoders.items()
        ]
        return tuple(_make_targets(dataset, _Frames(encoded), targets[-1] if targets else None))

    for count, encoders in enumerate(teachers, 1):
        own = stages.given(*teachers[:count])
        targets.append(Targets(*own.cached("targets", partial(make, encoders))))
    return targets
