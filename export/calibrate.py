"""Fusion weights and decision thresholds, fitted on speakers that the network has not heard."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import torch
from msgspec.structs import replace
from torch import Tensor
from torch.nn import functional as F

from streamd.decider import Decider
from streamd.errors import StreamdError
from streamd.events import Decision
from streamd.features.analyser import Analyser
from streamd.features.layout import FRAME_RATE
from streamd.inference.spec import Spec

from .audio import RATE
from .fitting import balanced_weights, minimise
from .network import Network
from .to_onnx import BLOCK_FRAMES, Runner, Served, export
from .trials import Trial, telephone

_BLOCK_S = BLOCK_FRAMES / FRAME_RATE
_STARTS_S = (0, 5, 10)  # Later starts give later words, and more cases from few speakers.
_LENGTHS_S = (0.4, 1, 2, 4, 10, 20)
_BIAS_DECAY = 0.02  # Some classes have only a few validation speakers.
_IMBALANCE_DECAY = 0.02  # And so the members, too, stay near equal unless the data insist.
_PRECISION = 0.9


class Heard(NamedTuple):
    speaker: str
    accent: int
    speech: Tensor  # [blocks]
    logits: Tensor  # [blocks, labels, members]


def _hear(run: Runner, samples: np.ndarray) -> tuple[Tensor, Tensor]:
    frames = Analyser(RATE).whole(samples[None])
    speech, _, *members = run(frames[:, : frames.shape[1] // BLOCK_FRAMES * BLOCK_FRAMES])
    return torch.from_numpy(speech[0]), torch.from_numpy(np.stack(members, -1)[0])


def hear(network: Network, trials: Iterable[Trial], spec: Spec) -> list[Heard]:
    """What the exported network makes of those `trials` that are of its classes."""
    run, heard = Runner(export(Served(network))), []
    for trial in trials:
        if trial.clip.accent in spec.labels:
            samples, accent = telephone(trial.samples), spec.labels.index(trial.clip.accent)
            for start_s in _STARTS_S:
                if len(rest := samples[start_s * RATE :]) >= (2 if start_s else 0.5) * RATE:
                    heard.append(Heard(trial.clip.speaker, accent, *_hear(run, rest)))
    return heard


def _fit_fusion(spec: Spec, heard: list[Heard]) -> Spec:
    """The weights, bias and doubt under which the rolling posterior has the least log loss.

    The fewer the speakers, the nearer to 1 the weights and the doubt stay: a few that are all
    heard rightly are no ground for certainty.
    """
    cases = []
    for speaker, accent, speech, logits in heard:
        kept = speech >= spec.thresholds.speech_continue
        for length_s in _LENGTHS_S:
            seconds = speech[kept][: round(length_s / _BLOCK_S)] * _BLOCK_S
            ages_s = torch.arange(len(seconds)).flip(0) * _BLOCK_S
            seconds = seconds * torch.exp(-ages_s / spec.fusion.fade_s)
            total = torch.tensordot(seconds, logits[kept][: len(seconds)], 1)
            cases.append((speaker, accent, seconds.sum(), total))
    speakers, accents, weights_s, totals = zip(*cases, strict=True)
    weight_s, evidence = torch.stack(weights_s)[:, None], torch.stack(totals)
    importance = balanced_weights(np.array(accents), np.unique(speakers, return_inverse=True)[1])
    log_weights = torch.zeros(len(spec.members), requires_grad=True)
    bias = torch.zeros(len(spec.labels), requires_grad=True)
    log_doubt = torch.zeros((), requires_grad=True)

    def loss() -> Tensor:
        fused = (evidence @ log_weights.exp() + bias * weight_s) / (weight_s + log_doubt.exp())
        errors = F.cross_entropy(fused, torch.tensor(accents), reduction="none")
        decay = _BIAS_DECAY * bias.square().sum() + _IMBALANCE_DECAY * log_weights.var()
        decay = decay + (log_weights.mean().square() + log_doubt.square()) / len(set(speakers)) / 2
        return errors @ importance + decay

    minimise([log_weights, bias, log_doubt], loss)
    weights = zip(spec.members, log_weights.exp().tolist(), strict=True)
    members = tuple(replace(member, weight=round(weight, 3)) for member, weight in weights)
    biases = tuple(round(value, 3) for value in bias.tolist())
    fusion = replace(spec.fusion, bias=biases, doubt_s=round(log_doubt.exp().item(), 3))
    return replace(spec, members=members, fusion=fusion)


def _precision(spec: Spec, heard: list[Heard]) -> float:
    """The share of decisions that are right, of all that are made: a router acts on each."""
    weights, right = torch.tensor([member.weight for member in spec.members]), []
    for _, accent, speech, logits in heard:
        decider = Decider("validation", spec)
        for block in zip(speech.tolist(), (logits @ weights).tolist(), strict=True):
            made = [e.accent for e in decider.hear(*block) if isinstance(e, Decision) and e.accent]
            right += [decided == spec.labels[accent] for decided in made]
    return sum(right) / (len(right) + len(_STARTS_S))  # As if one more speaker were heard wrongly.


def calibrate(spec: Spec, heard: list[Heard]) -> Spec:
    """`spec` with fitted fusion, and the lowest threshold at which decisions are precise enough."""
    if not heard:
        raise StreamdError("no held-out speaker has enough audio to calibrate on")
    spec = _fit_fusion(spec, heard)
    for percent in range(65, 95, 5):
        thresholds = replace(spec.thresholds, decide=percent / 100, keep=(percent - 25) / 100)
        spec = replace(spec, thresholds=thresholds)
        if _precision(spec, heard) >= _PRECISION:
            break
    return spec
