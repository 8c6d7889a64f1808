"""A model's outputs on held-out speakers, stored so that calibration can replay them."""

import math
from collections.abc import Iterable, Iterator
from operator import itemgetter
from typing import NamedTuple

import numpy as np
import torch
from msgspec.structs import replace
from torch import Tensor

from streamd.engine.diariser import Diariser
from streamd.engine.replay import Blocks, block_outputs, record, replay
from streamd.engine.speaker import Rules, RunExpert
from streamd.events import Event
from streamd.inference.model import Model
from streamd.inference.spec import Spec

from ..data.audio import RATE
from ..data.manifest import OTHER
from ..data.trials import Kind, Trial, telephone
from ..fitting import balanced_weights

STARTS_S = (0, 5, 10)  # Later starts give later words, and more cases from few speakers.
NO_CLASS = -1
_LENGTHS_S = (1, 2, 3, 4, 6, 10, 20)
_UTTERANCE_WEIGHT = 0.25  # They come from few speakers.


class Outputs(NamedTuple):
    """Of a trial, from `start_s` on. In place of its audio, each block has the expert's logits for
    the window that ends with it, if one does."""

    speaker: str
    accent: int  # Or NO_CLASS, for another accent or language.
    blocks: Blocks
    kind: Kind = "speaker"
    start_s: float = 0


def without_rest(spec: Spec) -> Spec:
    """The expert takes every window. Its windows are the same as when it skips some."""
    if not (expert := spec.expert):
        return spec
    schedule = expert.schedule and replace(expert.schedule, budget_s=3600)
    english = spec.english and replace(spec.english, rest_below=0)
    return replace(spec, expert=replace(expert, rest_above=2, schedule=schedule), english=english)


def _with_windows(model: Model, blocks: Blocks) -> Blocks:
    spec = model.spec
    members = len(spec.all_members) - len(spec.members)
    windows = np.zeros((len(blocks.speech), members * len(spec.labels) + 1), np.float32)

    def run_expert(numbers: list[int]) -> np.ndarray:
        windows[numbers[-1]] = model.run_expert([blocks.audio[i] for i in numbers])
        return windows[numbers[-1]]

    if spec.expert:
        rules = Rules(without_rest(spec), run_expert, speakers=False)
        replay(rules, [blocks._replace(audio=range(len(windows)))])
    return blocks._replace(audio=list(windows), embedding=blocks.embedding[:, :0].copy())


def collect(model: Model, trials: Iterable[Trial], kind: Kind | None = None) -> list[Outputs]:
    """Of the trials of the model's classes, of other accents and of other languages.

    `kind` overrides the trials' own.
    """
    found, labels = [], model.spec.labels
    for trial in trials:
        clip, own_kind = trial.clip, kind or trial.kind
        known = own_kind != "foreign" and clip.accent in labels
        if known or own_kind == "foreign" or clip.accent == OTHER:
            samples, accent = (
                telephone(trial.samples),
                labels.index(clip.accent) if known else NO_CLASS,
            )
            starts_s = STARTS_S if known and own_kind == "speaker" else STARTS_S[:1]
            starts_s = [s for s in starts_s if len(samples) / RATE - s >= (2 if s else 0.5)]  # type: ignore[assignment]
            recorded = record(model, [samples[s * RATE :] for s in starts_s], RATE)
            for start_s, blocks in zip(starts_s, recorded, strict=True):
                found.append(
                    Outputs(clip.speaker, accent, _with_windows(model, blocks), own_kind, start_s)
                )
    return found


def rules_of(spec: Spec, run_expert: RunExpert = itemgetter(-1)) -> Rules:
    """For replaying `Outputs`. Each holds one speaker, so there is no tracking."""
    return Rules(spec, run_expert, speakers=False)


def events_of(spec: Spec, outputs: Outputs) -> list[Event]:
    return replay(rules_of(spec), [outputs.blocks])


class Cases(NamedTuple):
    """Speakers' evidence after several lengths of speech, as the engine accumulates it."""

    speakers: np.ndarray  # Numbered.
    accents: Tensor
    kinds: np.ndarray
    evidence: Tensor  # [cases, Fusion.size]

    def where(self, chosen: np.ndarray) -> Cases:
        speakers = np.unique(self.speakers[chosen], return_inverse=True)[1]
        return Cases(speakers, self.accents[chosen], self.kinds[chosen], self.evidence[chosen])

    @property
    def importance(self) -> Tensor:
        """Weights that sum to 1. Among utterances, and among the rest, classes count alike."""
        weights, short = torch.zeros(len(self.kinds)), self.kinds == "utterance"
        for part, share in (short, _UTTERANCE_WEIGHT), (~short, 1 - _UTTERANCE_WEIGHT):
            if part.any():
                classes = self.accents.numpy()[part] - NO_CLASS
                weights[part] = share * balanced_weights(classes, self.speakers[part])
        return weights / weights.sum()

    @property
    def prior(self) -> float:
        """How hard a fitted scale is held near 1: the fewer the speakers, the harder."""
        return 0.5 / (int(self.speakers.max()) + 1)


def _evidence(rules: Rules, blocks: Blocks) -> Iterator[np.ndarray]:
    """At each of the lengths. For those that the speech does not reach, it is the last."""
    channel = Diariser(rules, 0, None, [])
    counts = [math.ceil(length_s / rules.fusion.block_s - 1e-6) for length_s in _LENGTHS_S]
    for output in block_outputs(rules.fusion, blocks):
        if not (output and channel.is_speech(output[0])):
            channel.add_quiet()
            continue
        channel.add_speech(0, *output[1:])
        while counts and channel.present and channel.present.tally.blocks == counts[0]:
            del counts[0]
            yield channel.present.tally.fading.copy()
    channel.end_utterance(last=True)
    if channel.present:
        yield from [channel.present.tally.fading] * len(counts)


def cases_of(spec: Spec, outputs: list[Outputs]) -> Cases:
    rules = rules_of(spec)
    rows = [(own, evidence) for own in outputs for evidence in _evidence(rules, own.blocks)]
    return Cases(
        np.unique([own.speaker for own, _ in rows], return_inverse=True)[1],
        torch.tensor([own.accent for own, _ in rows]),
        np.array([own.kind for own, _ in rows]),
        torch.tensor(np.array([evidence for _, evidence in rows]), dtype=torch.float32),
    )
