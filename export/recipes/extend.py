"""Add accents to a trained model, without the corpora that it was trained on.

Each member gets a logit for each new accent, and keeps its other logits as they are. Random draws
from the model's class statistics stand in for the speech of its own accents.
"""

import numpy as np
import torch
from msgspec.structs import replace
from torch import Tensor
from torch.nn import functional as F

from streamd.errors import StreamdError
from streamd.inference.model import Model
from streamd.inference.spec import Spec

from ..augment.dataset import Dataset
from ..data.splits import Data
from ..data.stages import Stages
from ..fitting import Head, balanced_weights, fit_head
from ..job import Job
from ..training import class_statistics
from ..training.class_statistics import Statistics
from ..training.embeddings import Embeddings
from ..training.heads import decay_of
from .base import Base
from .common import Trained, export_checked, sounds_english

_DRAWS = 300  # Of each accent in each corpus.
_NEW_WEIGHT = 0.5  # Of a new accent beside an old one, so that the old ones lose little.
_LINE_SHARE = 0.9  # The most of a new accent's unexplained offset that may be its line's.


def labels_after(model: Model, labels: tuple[str, ...]) -> tuple[str, ...]:
    """The model's own labels, and then the new ones among `labels`."""
    own = model.spec.labels
    if model.spec.fusion.rule != "weighted":
        raise StreamdError(f'cannot extend model "{model.spec.name}": its fusion is not weighted')
    if not (new := [label for label in labels if label not in own]):
        raise StreamdError(f'no accent is new: model "{model.spec.name}" has {", ".join(own)}')
    return *own, *new


def _line_offsets(head: Head, old: Statistics, new_means: Tensor, groups: Tensor) -> Tensor:
    """For each draw, a step towards a new accent's speech that leaves its own logits as they are.

    The new speech differs in its line and its words as well as its accent. Without these steps the
    new logit would learn that, and take the other accents on the same line.
    """
    generator = torch.Generator().manual_seed(0)
    centres = torch.stack([old.means[old.accents == own].mean(0) for own in old.accents.unique()])
    axes = centres - centres.mean(0)
    chosen = torch.randint(len(new_means), groups.shape, generator=generator)
    offsets = new_means[chosen] - old.means[groups]
    offsets -= offsets @ head.matrix @ torch.linalg.pinv(axes @ head.matrix, rtol=1e-3) @ axes
    return offsets * _LINE_SHARE * torch.rand(len(groups), 1, generator=generator)


def _extended(
    head: Head,
    old: Statistics,
    dataset: Dataset,
    own: Embeddings,
    accents: np.ndarray,
    decay: float,
) -> Head:
    """`accents` has the index of each of the embeddings' labels."""
    drawn, groups = old.sample(_DRAWS)
    added = np.unique(accents[accents >= len(head.bias)])
    new_means = torch.stack([own.values[accents == accent].mean(0) for accent in added])
    drawn += _line_offsets(head, old, new_means, groups)
    rows, accents = torch.cat([own.values, drawn]), np.r_[accents, old.accents[groups].numpy()]
    speakers = dataset.corpus.speaker[own.steps]
    weights = balanced_weights(accents, np.r_[speakers, speakers.max() + 1 + groups.numpy()])
    weights[accents >= len(head.bias)] *= _NEW_WEIGHT
    new = fit_head(rows, F.one_hot(torch.from_numpy(accents)).float(), weights, decay, head(rows))
    return Head(torch.cat([head.matrix, new.matrix], 1), torch.cat([head.bias, new.bias]))


def fit(job: Job, data: Data, model: Model, spec: Spec, stages: Stages) -> Trained:
    """The model keeps its calibration."""
    base, labels = Base(model), spec.labels
    heads = base.heads()
    statistics = {member: class_statistics.read(model.folder, member) for member in heads}
    dataset, embeddings = base.embed(job, data, stages)
    indices = torch.tensor([labels.index(label) for label in data.labels])
    for member, own in embeddings.items():
        old, accents = statistics[member], indices[dataset.corpus.accent[own.steps]].numpy()
        heads[member] = _extended(heads[member], old, dataset, own, accents, decay_of(member))
        new = class_statistics.summarise(dataset.corpus, own)
        statistics[member] = old._replace(
            accents=torch.cat([old.accents, indices[new.accents]]),
            means=torch.cat([old.means, new.means]),
        )
    bias = model.spec.fusion.bias + (0.0,) * (len(labels) - len(model.spec.labels))
    spec = replace(
        model.spec,
        **{key: getattr(spec, key) for key in ("name", "labels", "licence", "terms")},
        fusion=replace(model.spec.fusion, bias=bias),
        english=model.spec.english if sounds_english(model, data.fitted) else None,
    )
    served, expert = base.with_heads(heads)
    return Trained(
        spec, export_checked(served, data.fitted), expert, class_statistics.encode(statistics)
    )
