"""Fusion weights and decision thresholds, fitted on speakers that the network has not heard."""

from collections.abc import Iterable, Iterator
from operator import itemgetter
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
from streamd.inference.model import open_session
from streamd.inference.spec import Spec

from .audio import RATE
from .fitting import balanced_weights, minimise
from .network import Network
from .to_onnx import BLOCK_FRAMES, Runner, Served, export
from .trials import Trial, telephone

_BLOCK_S = BLOCK_FRAMES / FRAME_RATE
_BLOCK_SAMPLES = BLOCK_FRAMES * RATE // FRAME_RATE
_STARTS_S = (0, 5, 10)  # Later starts give later words, and more cases from few speakers.
_LENGTHS_S = (0.4, 1, 2, 3, 4, 10, 20)
_BIAS_DECAY = 0.02  # Some classes have only a few validation speakers.
_IMBALANCE_DECAY = 0.02  # And so the members, too, stay near equal unless the data insist.
_PRECISION = 0.9


class Heard(NamedTuple):
    """The blocks of speech in part of a trial."""

    speaker: str
    accent: int
    speech: Tensor  # [blocks]
    logits: Tensor  # [blocks, labels, members]
    expert: Tensor  # [blocks, labels]: the logits of the window that ends there, if one does.


def hear(network: Network, expert: bytes, trials: Iterable[Trial], spec: Spec) -> list[Heard]:
    """What the exported model makes of those `trials` that are of its classes."""
    run, session = Runner(export(Served(network))), expert and open_session(expert)
    delay_samples = spec.network.delay_frames * RATE // FRAME_RATE

    def parts(samples: np.ndarray) -> Iterator[Tensor]:
        frames = Analyser(RATE).whole(samples[None])
        speech, _, *members = run(frames[:, : frames.shape[1] // BLOCK_FRAMES * BLOCK_FRAMES])
        gate, neutral = Decider("validation", spec), [0.0] * len(spec.labels)
        kept = [i for i, chance in enumerate(speech[0].tolist()) if gate.hear(chance, neutral)]
        audio = np.resize(np.pad(samples, (delay_samples, 0)), (speech.size, _BLOCK_SAMPLES))[kept]
        windows = np.zeros((len(kept), len(spec.labels)), np.float32)
        for end in range(1, len(kept) + 1):
            if session and spec.expert and (due := spec.expert.due_blocks(end)):
                window = {"samples": audio[end - due : end].ravel()}
                (windows[end - 1],) = session.run(["logits"], window)
        return map(torch.from_numpy, (speech[0, kept], np.stack(members, -1)[0, kept], windows))

    heard = []
    for trial in trials:
        if trial.clip.accent in spec.labels:
            samples, accent = telephone(trial.samples), spec.labels.index(trial.clip.accent)
            for start_s in _STARTS_S:
                if len(rest := samples[start_s * RATE :]) >= (2 if start_s else 0.5) * RATE:
                    heard.append(Heard(trial.clip.speaker, accent, *parts(rest)))
    return heard


def _sums(spec: Spec, heard: Heard, blocks: int) -> tuple[Tensor, ...]:
    """After `blocks`: the fading sums of seconds and of logits, the network's and the expert's."""
    speech = heard.speech[:blocks]
    counts = range(1, len(speech) + 1)
    due = torch.tensor([spec.expert.due_blocks(count) if spec.expert else 0 for count in counts])
    fading_s = _BLOCK_S * torch.exp(
        -torch.arange(len(speech)).flip(0) * _BLOCK_S / spec.fusion.fade_s
    )
    return (
        (speech @ fading_s)[None],
        torch.tensordot(speech * fading_s, heard.logits[:blocks], 1),
        (due * fading_s).sum()[None],
        (due * fading_s) @ heard.expert[:blocks],
    )


def _fit_fusion(spec: Spec, heard: list[Heard]) -> Spec:
    """The weights, bias and doubt under which the rolling posterior has the least log loss.

    The fewer the speakers, the nearer to 1 the weights and the doubt stay: a few that are all
    heard rightly are no ground for certainty.
    """
    cases = [
        (own.speaker, own.accent, *_sums(spec, own, round(length_s / _BLOCK_S)))
        for own in heard
        for length_s in _LENGTHS_S
    ]
    speakers, accents, *sums = zip(*cases, strict=True)
    network_s, network_sum, expert_s, expert_sum = map(torch.stack, sums)
    importance = balanced_weights(np.array(accents), np.unique(speakers, return_inverse=True)[1])
    log_weights = torch.zeros(len(spec.members), requires_grad=True)
    bias = torch.zeros(len(spec.labels), requires_grad=True)
    logs = torch.zeros(3, requires_grad=True)  # Of the doubt, and the expert's weight and worth.

    def loss() -> Tensor:
        doubt_s, weight, worth = logs.exp()
        weight_s = network_s + worth * expert_s
        evidence = network_sum @ log_weights.exp() + worth * weight * expert_sum + bias * weight_s
        errors = F.cross_entropy(
            evidence / (weight_s + doubt_s), torch.tensor(accents), reduction="none"
        )
        decay = _BIAS_DECAY * bias.square().sum() + _IMBALANCE_DECAY * log_weights.var()
        decay = decay + (log_weights.mean().square() + logs.square().sum()) / len(set(speakers)) / 2
        return errors @ importance + decay

    minimise([log_weights, bias, logs], loss)
    weights, biases, (doubt_s, weight, worth) = (
        [round(value, 3) for value in values.tolist()]
        for values in (log_weights.exp(), bias, logs.exp())
    )
    return replace(
        spec,
        members=tuple(replace(m, weight=w) for m, w in zip(spec.members, weights, strict=True)),
        fusion=replace(spec.fusion, bias=tuple(biases), doubt_s=doubt_s),
        expert=spec.expert and replace(spec.expert, weight=weight, worth=worth),
    )


def _precision(spec: Spec, heard: list[Heard]) -> float:
    """The share of decisions that are right, of all that are made: a router acts on each."""
    weights, right = torch.tensor([member.weight for member in spec.members]), []
    for _, accent, speech, logits, expert in heard:
        # In place of its audio, each block brings the expert's answer.
        decider = Decider("validation", spec, consult=itemgetter(-1))
        for block in zip(speech.tolist(), (logits @ weights).tolist(), expert, strict=True):
            made = [e.accent for e in decider.hear(*block) if isinstance(e, Decision) and e.accent]
            right += [decided == spec.labels[accent] for decided in made]
    return sum(right) / (len(right) + len(_STARTS_S))  # As if one more speaker were heard wrongly.


def calibrate(spec: Spec, heard: list[Heard]) -> Spec:
    """`spec` with fitted fusion, and the lowest threshold at which decisions are precise enough."""
    if not heard:
        raise StreamdError("no held-out speaker has enough audio to calibrate on")
    spec = _fit_fusion(spec, heard)
    for percent in range(64, 92, 2):
        thresholds = replace(spec.thresholds, decide=percent / 100, keep=(percent - 25) / 100)
        spec = replace(spec, thresholds=thresholds)
        if _precision(spec, heard) >= _PRECISION:
            break
    return spec
