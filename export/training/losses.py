"""What a student is scored on: the teacher's features, the teacher's logits, and the labels."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from ..augment.dataset import Dataset
from ..compute import DEVICE
from ..data.corpus import FOREIGN, OUTSIDE
from .teacher import Targets, Teacher


def _weights(speech: Tensor) -> tuple[Tensor, Tensor]:
    """Each step's share of all the speech, and of its own row's."""
    return speech / (speech.sum() + 1e-3), speech / (speech.sum(1, keepdim=True) + 1e-3)


class DistillationLoss:
    """In each method, `source` (steps of the corpus, on the CPU) and `speech` are [rows, steps],
    and `taught` has the targets of those steps."""

    def __init__(self, dataset: Dataset, teacher: Teacher) -> None:
        self._accents = torch.from_numpy(dataset.corpus.accent)
        self._log_prior = torch.from_numpy(np.log(dataset.prior)).float().to(DEVICE)
        sample = teacher.of_speech(dataset.corpus)
        self._logit_scale = float(sample.logits.std(0).mean())
        if sample.english is not None:
            self._english_scale = float(sample.english.std())

    def accent(
        self,
        taught: Targets,
        source: Tensor,
        speech: Tensor,
        components: Tensor,
        accents: Tensor,
        shares: Tensor,
    ) -> dict[str, Tensor]:
        """`accents` holds logits [rows, steps, members, labels], and `shares` says how much each
        member counts."""
        truth = self._accents[source].to(DEVICE)
        # The teacher's accent for another language means nothing.
        logits = taught.logits * (truth != FOREIGN)[..., None]
        step_weights, pooling = _weights(speech)
        row_weights = step_weights.sum(1)

        pooled = torch.einsum("rs,rsml->rml", pooling, accents)
        soft = torch.einsum("rs,rsl->rl", pooling, logits)[:, None].log_softmax(-1)
        divergence = F.kl_div(
            pooled.log_softmax(-1), soft.expand_as(pooled), reduction="none", log_target=True
        )

        # An accent outside the classes is taught as all of them alike.
        known = (truth[..., None] == torch.arange(pooled.shape[2], device=DEVICE)).float()
        known = torch.einsum("rs,rsl->rl", pooling, known)
        outside = (pooling * (truth == OUTSIDE)).sum(1, keepdim=True)
        hard = (known[:, None] * (pooled + self._log_prior).log_softmax(-1)).sum(-1)
        hard += outside * pooled.log_softmax(-1).mean(-1)

        misses = ((accents - logits[:, :, None]) / self._logit_scale).square().mean(-1) @ shares
        errors = (components - taught.components).square()
        return {
            "components": (errors.mean(-1) * step_weights).sum(),
            "frames": (misses * step_weights).sum(),
            "soft": divergence.sum(-1) @ shares @ row_weights,
            "hard": -hard @ shares @ row_weights,
        }

    def english(
        self, taught: Targets, source: Tensor, speech: Tensor, logits: Tensor | None
    ) -> dict[str, Tensor]:
        if logits is None or taught.english is None:
            return {}
        logits = logits.float()
        step_weights, pooling = _weights(speech)
        misses = (logits - taught.english) / self._english_scale
        truth = (pooling * (self._accents[source] != FOREIGN).to(DEVICE)).sum(1)
        errors = F.binary_cross_entropy_with_logits(
            (pooling * logits).sum(1), truth, reduction="none"
        )
        return {
            "english_frames": (misses.square() * step_weights).sum(),
            "english": errors @ step_weights.sum(1),
        }
