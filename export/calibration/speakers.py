"""The speaker tracker's settings, fitted on two-person calls built from held-out speakers."""

import functools
import logging
from collections.abc import Sequence
from itertools import islice
from typing import NamedTuple, cast

import numpy as np
import torch
from msgspec.structs import replace
from torch import Tensor
from torch.nn import functional as F

from streamd.engine.replay import Blocks, record, replay, spoken
from streamd.engine.speaker import Rules
from streamd.engine.tracker import log_odds
from streamd.events import RecordingEnd
from streamd.features.layout import FRAME_RATE
from streamd.inference.model import Model
from streamd.inference.spec import Speakers, Spec

from ..augment.channels import in_room, synthetic_room
from ..data.audio import RATE, mu_law
from ..data.trials import Trial
from ..fitting import minimise
from .conversations import (
    Turn,
    Voice,
    converse,
    count_speakers,
    diarisation_errors,
    pairs,
    turns_of,
    voices_of,
)

_LEAST_VOICES, _MOST_VOICES, _CALLS = 8, 200, 160
_IN_A_ROOM_ONE_IN = 3
_COMPARISONS = 6000
_STRETCH_S = 0.6, 8.0
_SPLIT = 0.025  # The share of lone speakers who may be split. The aim is twice that.
# The settings that are searched, and the size of a step in each.
_SEARCHED = {
    "split_cost": 1,
    "search_slope": 2,
    "change_cost": 0.5,
    "pause_cost": 0.5,
    "merge_cost": 0.5,
    "new_cost": 1,
}
_STEPS = 2.0, 1.0

_log = logging.getLogger(__name__)


class Recorded(NamedTuple):
    blocks: Blocks
    turns: list[Turn]  # Empty for a lone speaker.
    speech_s: np.ndarray  # The middle of each block of speech.


class Errors(NamedTuple):
    confusion: float  # The share of the calls' speech that goes to the wrong person.
    miscounted: float  # The share of calls in which there seem not to be two people.
    split: float  # The share of lone speakers who seem to be several.

    @property
    def loss(self) -> float:
        return (
            self.confusion + self.miscounted / 4 + self.split / 2 + 3 * max(self.split - _SPLIT, 0)
        )


def _recorded(model: Model, number: int, samples: np.ndarray, turns: list[Turn]) -> Recorded:
    if number % _IN_A_ROOM_ONE_IN == 0:
        samples = in_room(samples, synthetic_room(np.random.default_rng(number)))
    spec, (blocks,) = model.spec, record(model, [mu_law(samples)], RATE)
    middles = (np.array(spoken(spec, blocks.speech)) + 0.5) * spec.features.block_frames
    return Recorded(blocks, turns, (middles - spec.network.delay_frames) / FRAME_RATE)


def record_voices(model: Model, voices: Sequence[Voice]) -> tuple[list[Recorded], list[Recorded]]:
    """Each voice alone, and calls of two, half of them with pauses. Some are in a room."""
    chosen = islice(pairs(voices, np.random.default_rng(0)), _CALLS)
    calls = (converse(a.samples, b.samples, bool(i % 2), i) for i, (a, b) in enumerate(chosen))
    return (
        [_recorded(model, i, voice.samples, []) for i, voice in enumerate(voices)],
        [_recorded(model, i, call.channels.sum(1), call.turns) for i, call in enumerate(calls)],
    )


def errors(spec: Spec, lone: Sequence[Recorded], calls: Sequence[Recorded]) -> Errors:
    rules = Rules(spec)

    def end_of(own: Recorded) -> RecordingEnd:
        return cast(RecordingEnd, replay(rules, [own.blocks], recording=True)[-1])

    ends = [end_of(call) for call in calls]
    counts = [
        diarisation_errors(c.turns, turns_of(e), c.speech_s)
        for c, e in zip(calls, ends, strict=True)
    ]
    wrong, total = np.sum(counts, 0)
    return Errors(
        float(wrong / max(total, 1)),
        float(np.mean([count_speakers(end) != 2 for end in ends])),
        float(np.mean([count_speakers(end_of(own)) > 1 for own in lone])),
    )


def _comparisons(spec: Spec, calls: Sequence[Recorded]) -> Tensor:
    """Rows of a cosine, the two stretches' lengths, and whether they are one person's."""
    rng, rows, block_s = np.random.default_rng(0), [], spec.features.block_frames / FRAME_RATE
    low, high = np.log(_STRETCH_S)
    for call in calls:
        embeddings = call.blocks.embedding[spoken(spec, call.blocks.speech)]
        starts_s = [turn.start_s for turn in call.turns[1:]]
        speakers = np.searchsorted(starts_s, call.speech_s) % 2
        for i in range(_COMPARISONS // len(calls)):
            own, other = (embeddings[speakers == (i // 2 + k) % 2] for k in (0, 1))
            a, b = np.maximum(np.exp(rng.uniform(low, high, 2)) / block_s, 1).astype(int)
            own = np.roll(own, rng.integers(1000), 0)
            first, second = own[:a], np.roll(own[a:] if i % 2 else other, rng.integers(1000), 0)[:b]
            if len(first) and len(second):
                x, y = first.sum(0), second.sum(0)
                cosine = x @ y / (np.linalg.norm(x) * np.linalg.norm(y) + 1e-30)
                rows.append([cosine, len(first) * block_s, len(second) * block_s, i % 2])
    return torch.tensor(rows, dtype=torch.float32)


def fit_odds(settings: Speakers, comparisons: Tensor) -> Speakers:
    """By logistic regression."""
    *given, same = comparisons.T
    values = torch.tensor(
        [np.log(20), 0.5, 0, np.log(0.6)], dtype=torch.float32, requires_grad=True
    )

    def named() -> dict[str, Tensor]:
        slope, midpoint, offset, half_s = values
        return {
            "slope": slope.exp(),
            "midpoint": midpoint,
            "offset": offset,
            "half_s": half_s.exp(),
        }

    start = values.detach().clone()

    def loss() -> Tensor:
        decay = 1e-3 * (values - start).square().sum()
        return F.binary_cross_entropy_with_logits(log_odds(*given, **named()), same) + decay

    minimise([values], loss)
    return replace(settings, **{name: round(value.item(), 3) for name, value in named().items()})


def fit_costs(spec: Spec, lone: Sequence[Recorded], calls: Sequence[Recorded]) -> Speakers:
    """By coordinate descent, replaying the stored embeddings."""
    assert spec.speakers
    best = spec.speakers

    @functools.cache
    def found(settings: Speakers) -> Errors:
        return errors(replace(spec, speakers=settings), lone, calls)

    for step in _STEPS:
        for name, size in _SEARCHED.items():
            for change in step * size, -step * size:
                before = best
                while (cost := getattr(best, name) + change) >= 0:
                    if (
                        found(tried := replace(best, **{name: cost})).loss
                        >= found(best).loss - 1e-3
                    ):
                        break
                    best = tried
                if best != before:
                    break
    _log.info("tracking speakers by %s: %s", best, found(best))
    return best


def fit_tracking(model: Model, trials: Sequence[Trial]) -> Spec:
    """The model's spec. Its tracking stays as it is if there are too few speakers to fit it."""
    spec, voices = model.spec, voices_of(trials)[:_MOST_VOICES] if model.spec.speakers else []
    if not spec.speakers or len(voices) < _LEAST_VOICES:
        return spec
    plain = replace(spec, expert=None)
    lone, calls = record_voices(model.under(plain), voices)
    if not len(comparisons := _comparisons(plain, calls)):
        return spec
    plain = replace(plain, speakers=fit_odds(spec.speakers, comparisons))
    return replace(spec, speakers=fit_costs(plain, lone, calls))
