"""Fusion weights and decision thresholds, fitted on validation speakers."""

import numpy as np
import torch
from msgspec.structs import replace
from torch import Tensor
from torch.nn import functional as F

from streamd.decider import Decider
from streamd.features.analyser import Analyser
from streamd.features.layout import FRAME_RATE
from streamd.inference.spec import Spec

from .corpus import LABELS, RATE
from .teacher import balanced_weights, minimise
from .to_onnx import BLOCK_FRAMES, Served
from .trials import Trial, telephone

_BLOCK_S = BLOCK_FRAMES / FRAME_RATE
_STARTS_S = (0, 5, 10)  # Later starts give later words, and more cases from few speakers.
_LENGTHS_S = (2, 4, 10, 20)
_BIAS_DECAY = 0.02  # Some classes have only a few validation speakers.
_PRECISION = 0.93


def _hear(served: Served, samples: np.ndarray) -> tuple[Tensor, Tensor]:
    """Speech probabilities [blocks], and the members' mean logits [blocks, labels]."""
    frames = torch.from_numpy(Analyser(RATE).whole(samples[None]))
    frames = frames[:, : frames.shape[1] // BLOCK_FRAMES * BLOCK_FRAMES]
    speech, _, *members = served(frames, served.new_state(1))
    return speech[0], torch.cat(members).mean(0)


def _fit_fusion(
    spec: Spec, heard: list[tuple[int, int, Tensor, Tensor]]
) -> tuple[float, Tensor, float]:
    """The gain, bias and doubt under which the rolling posterior has the least log loss."""
    cases = []
    for speaker, accent, speech, logits in heard:
        kept = speech >= spec.thresholds.speech_continue
        for length_s in _LENGTHS_S:
            seconds = speech[kept][: round(length_s / _BLOCK_S)] * _BLOCK_S
            ages_s = torch.arange(len(seconds)).flip(0) * _BLOCK_S
            seconds = seconds * torch.exp(-ages_s / spec.fusion.fade_s)
            cases.append((speaker, accent, seconds.sum(), seconds @ logits[kept][: len(seconds)]))
    speakers, accents, weights_s, sums = zip(*cases, strict=True)
    weight_s, evidence = torch.stack(weights_s)[:, None], torch.stack(sums)
    importance = balanced_weights(np.array(accents), np.array(speakers))
    gain, log_doubt = torch.ones((), requires_grad=True), torch.zeros((), requires_grad=True)
    bias = torch.zeros(len(LABELS), requires_grad=True)

    def loss() -> Tensor:
        fused = (gain * evidence + bias * weight_s) / (weight_s + log_doubt.exp())
        errors = F.cross_entropy(fused, torch.tensor(accents), reduction="none")
        return errors @ importance + _BIAS_DECAY * bias.square().sum()

    minimise([gain, log_doubt, bias], loss)
    return gain.item(), bias.detach(), log_doubt.exp().item()


def _precision(spec: Spec, heard: list[tuple[int, int, Tensor, Tensor]], gain: float) -> float:
    """The share of decisions that stand at the end and are right."""
    right = []
    for _, accent, speech, logits in heard:
        decider = Decider("validation", spec)
        for block in zip(speech.tolist(), (gain * logits).tolist(), strict=True):
            decider.hear(*block)
        if decided := decider.end(0, "ended").accent:
            right.append(decided == LABELS[accent])
    return float(np.mean(right)) if right else 0.0


def calibrate(spec: Spec, served: Served, trials: list[Trial]) -> Spec:
    """`spec` with fitted fusion, and the lowest threshold at which decisions are precise enough."""
    heard = []
    for speaker, trial in enumerate(trial for trial in trials if trial.accent in LABELS):
        samples = telephone(trial.samples)
        for start_s in _STARTS_S:
            if len(rest := samples[start_s * RATE :]) >= _LENGTHS_S[0] * RATE:
                heard.append((speaker, LABELS.index(trial.accent), *_hear(served, rest)))

    gain, bias, doubt_s = _fit_fusion(spec, heard)
    spec = replace(
        spec,
        members=tuple(replace(m, weight=round(gain / len(spec.members), 3)) for m in spec.members),
        fusion=replace(
            spec.fusion, bias=tuple(round(b, 3) for b in bias.tolist()), doubt_s=round(doubt_s, 3)
        ),
    )
    for percent in range(65, 95, 5):
        thresholds = replace(spec.thresholds, decide=percent / 100, keep=(percent - 25) / 100)
        spec = replace(spec, thresholds=thresholds)
        if _precision(spec, heard, gain) >= _PRECISION:
            break
    return spec
