"""The weighted rule of `streamd.engine.fusion` in torch, and the fits that need its gradient.

A test holds the two definitions together.
"""

from typing import Any, NamedTuple

import numpy as np
import torch
from msgspec.structs import replace
from torch import Tensor
from torch.nn import functional as F

from streamd.engine.fusion import Fusion
from streamd.inference.spec import Spec

from ..fitting import minimise
from .outputs import Cases

_BIAS_DECAY = 0.01  # Some classes have only a few validation speakers.
_IMBALANCE_DECAY = 0.02  # And so the members, too, stay near equal unless the data insist.
# Utterances hold only some classes, and so make those more frequent. The posterior keeps this
# power of that frequency, as a compromise between calls and an even mix of accents.
_KEPT_FREQUENCY = 0.5
_ALONE_WEIGHT = 0.1  # Of the network's evidence alone, which is all there is under overload.
# The share of labels that are taken to be wrong. Without it, a few speakers who do not have their
# listed accent would make every posterior timid. A call's label is only where it was collected.
_MISLABELLED = {"speaker": 0.03, "utterance": 0.15}
_DIGITS = 3


class Part(NamedTuple):
    """The network's or the expert's evidence: its seconds, and its logits times them."""

    seconds: Tensor  # [cases, 1]
    accents: Tensor  # [cases, members, labels]
    english: Tensor  # [cases, 1]


def parts(spec: Spec, evidence: Tensor, saturation_s: Any) -> list[Part]:
    found, at, labels = [], Fusion(spec).expert_at, len(spec.labels)
    for own in evidence[:, :at], evidence[:, at:]:
        own = own / (1 + own[:, :1] / saturation_s) if saturation_s is not None else own
        accents = own[:, 1:-1].reshape(len(own), (own.shape[1] - 2) // labels, labels)
        found.append(Part(own[:, :1], accents, own[:, -1:]))
    return found


def _pooled(
    sums: tuple[Any, Any], seconds: tuple[Any, Any], worth: Any, bias: Any, doubt_s: Any
) -> Tensor:
    weight_s = seconds[0] + worth * seconds[1]
    return (sums[0] + worth * sums[1] + bias * weight_s) / (weight_s + doubt_s)


def accent_scores(
    spec: Spec,
    evidence: Tensor,
    weights: Tensor,
    bias: Tensor,
    doubt_s: Any,
    weight: Any,
    worth: Any,
    saturation_s: Any,
) -> Tensor:
    """[cases, labels]. `weights` are the network's members', and `weight` is the expert's."""
    network, expert = parts(spec, evidence, saturation_s)
    own = torch.tensor([member.weight for member in spec.all_members[len(spec.members) :]]).float()
    sums = weights @ network.accents, weight * (own @ expert.accents)
    return _pooled(
        sums, (network.seconds * bool(spec.members), expert.seconds), worth, bias, doubt_s
    )


def english_logits(
    spec: Spec,
    evidence: Tensor,
    network_weight: Any,
    expert_weight: Any,
    worth: Any,
    doubt_s: Any,
    bias: Any,
) -> Tensor:
    """[cases]. An output counts only if the spec has it."""
    assert spec.english
    network, expert = parts(spec, evidence, spec.fusion.saturation_s)
    a, b = bool(spec.english.network_weight), bool(spec.english.expert_weight)
    sums = a * network_weight * network.english, b * expert_weight * expert.english
    return _pooled(sums, (a * network.seconds, b * expert.seconds), worth, bias, doubt_s)[:, 0]


def _with_network_alone(
    spec: Spec, cases: Cases, importance: Tensor
) -> list[tuple[Tensor, Tensor]]:
    """The evidence and its weights: as it is, and without the expert's if that can be refused."""
    if not (spec.expert and spec.expert.schedule and spec.members):
        return [(cases.evidence, importance)]
    alone = cases.evidence.clone()
    alone[:, Fusion(spec).expert_at :] = 0
    return [(cases.evidence, (1 - _ALONE_WEIGHT) * importance), (alone, _ALONE_WEIGHT * importance)]


def _rounded(values: Tensor) -> list[float]:
    return [round(value, _DIGITS) for value in values.tolist()]


def _scales(logs: Tensor) -> list[float]:
    return _rounded(logs.exp().clamp(10**-_DIGITS, 1000))


def fit_weights(spec: Spec, cases: Cases) -> Spec:
    """The weights, bias and doubt under which the rolling posterior has the least log loss.

    The fewer the speakers, the nearer to 1 the weights and the doubt stay: a few that are all
    classified correctly are no ground for certainty.
    """
    log_weights = torch.zeros(len(spec.members), requires_grad=True)
    bias = torch.zeros(len(spec.labels), requires_grad=True)
    # Of the doubt, the expert's weight and worth, and a factor on the saturation.
    logs = torch.zeros(4, requires_grad=True)
    importance, prior, saturation_s = cases.importance, cases.prior, spec.fusion.saturation_s
    frequency = torch.zeros(len(spec.labels)).index_add(0, cases.accents, importance)
    shift = (1 - _KEPT_FREQUENCY) * torch.where(frequency > 0, frequency, frequency.mean()).log()
    variants = _with_network_alone(spec, cases, importance)
    wrong = torch.tensor([_MISLABELLED[kind] for kind in cases.kinds])

    def loss() -> Tensor:
        doubt_s, weight, worth, factor = logs.exp()
        own = (
            log_weights.exp(),
            bias,
            doubt_s,
            weight,
            worth,
            saturation_s and saturation_s * factor,
        )
        total = _BIAS_DECAY * bias.square().sum() + prior * logs.square().sum()
        if spec.members:
            total += prior * log_weights.mean().square()
        if len(spec.members) > 1:
            total += _IMBALANCE_DECAY * log_weights.var()
        for evidence, weights in variants:
            scores = accent_scores(spec, evidence, *own) + shift
            chances = (-F.cross_entropy(scores, cases.accents, reduction="none")).exp()
            total -= ((1 - wrong) * chances + wrong / len(spec.labels)).log() @ weights
        return total

    minimise([log_weights, bias, logs], loss)
    doubt_s, weight, worth, factor = _scales(logs)
    members = zip(spec.members, _scales(log_weights), strict=True)
    saturation_s = saturation_s and round(float(np.clip(saturation_s * factor, 0.5, 60)), _DIGITS)
    return replace(
        spec,
        members=tuple(replace(member, weight=own) for member, own in members),
        fusion=replace(
            spec.fusion, bias=tuple(_rounded(bias)), doubt_s=doubt_s, saturation_s=saturation_s
        ),
        expert=spec.expert and replace(spec.expert, weight=weight, worth=worth),
    )


def fit_english(spec: Spec, cases: Cases) -> Spec:
    """Likewise for `english`, with English and the other languages counting alike."""
    foreign = cases.kinds == "foreign"
    if not spec.english or foreign.all() or not foreign.any():
        return spec
    importance = torch.zeros(len(foreign))
    for side in foreign, ~foreign:
        importance[side] = cases.where(side).importance / 2
    logs, bias = torch.zeros(4, requires_grad=True), torch.zeros(1, requires_grad=True)
    truth, prior = torch.tensor(~foreign).float(), cases.where(foreign).prior / 4
    variants = _with_network_alone(spec, cases, importance)

    def loss() -> Tensor:
        total = prior * (logs.square().sum() + bias.square().sum())
        for evidence, weights in variants:
            logits = english_logits(spec, evidence, *logs.exp(), bias)  # type: ignore[call-arg]
            total += F.binary_cross_entropy_with_logits(logits, truth, reduction="none") @ weights
        return total

    minimise([logs, bias], loss)
    network_weight, expert_weight, worth, doubt_s = _scales(logs)
    english = replace(
        spec.english,
        network_weight=spec.english.network_weight and network_weight,
        expert_weight=spec.english.expert_weight and expert_weight,
        worth=worth,
        doubt_s=doubt_s,
        bias=_rounded(bias)[0],
    )
    return replace(spec, english=english)
