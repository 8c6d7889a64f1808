"""Decision thresholds and the expert's limits, chosen by replaying held-out trials."""

import itertools
import logging
from collections import defaultdict
from collections.abc import Iterable
from typing import Any, NamedTuple, cast

import numpy as np
from msgspec.structs import replace

from streamd.engine.replay import replay
from streamd.events import Decision, End
from streamd.inference.spec import Spec

from .outputs import NO_CLASS, STARTS_S, Outputs, rules_of, without_rest

# The least for the first three of `Figures`, each with the threshold from which it may be traded
# for the coverage of utterances.
_PRECISIONS = (0.92, 0.8), (0.85, 0.8), (0.75, 0.84)
_COVERAGE, _COVERED_S = 0.75, 3.0  # The share of utterances with this much speech to decide.
_CHANGES, _OUTSIDERS = 0.04, 0.45  # The most who get two accents, and of other accents get one.
_FOREIGN = 0.015  # The most who get an accent. The aim is twice that, on unseen languages.
_ENGLISH_LOST = 0.01  # The share of decisions on English that a wider margin may cost.
_DECIDE = [percent / 100 for percent in range(64, 92, 2)]  # Any higher, too few are decided.
_KEEP_BELOW = 0.3
_ENGLISH = 0.5, 0.6, 0.7, 0.8, 0.86, 0.9, 0.94, 0.97
_REST_ABOVE, _BUDGET_SHARES = (0.5, 0.7, 0.8, 0.9, 0.99), (0.45, 0.7, 1)

_log = logging.getLogger(__name__)


class _Result(NamedTuple):
    outputs: Outputs
    decisions: list[int]  # The accents that were decided, in order.
    end: End
    expert_s: float


def _results(spec: Spec, outputs: Iterable[Outputs]) -> list[_Result]:
    found, windows = [], list[int]()

    def run_expert(blocks: list[Any]) -> np.ndarray:
        windows.append(len(blocks))
        return blocks[-1]

    rules = rules_of(spec, run_expert)
    for own in outputs:
        windows.clear()
        events = replay(rules, [own.blocks])
        made = [spec.labels.index(e.accent) for e in events if isinstance(e, Decision) and e.accent]
        found.append(_Result(own, made, cast(End, events[-1]), rules.seconds(sum(windows))))
    return found


def _share(flags: Iterable[float], default: float) -> float:
    values = list(flags)
    return sum(values) / len(values) if values else default


def _mean_expert_s(results: list[_Result]) -> float:
    whole = (r for r in results if r.outputs.kind == "speaker" and not r.outputs.start_s)
    return _share((r.expert_s for r in whole), 0)


class Figures(NamedTuple):
    precision: float  # Of the decisions that stand at the end of a speaker's trial.
    passing_precision: float  # Of all that are made on the way too: a router acts on each.
    # The latter on utterances. Less is asked of it, since more of their labels are wrong.
    utterance_precision: float
    coverage: float
    changes: float
    outsiders: float
    foreign: float
    expert_s: float  # Per trial of a speaker.

    @property
    def shortfall(self) -> float:
        """How far it is from the aims. A wrong decision does more harm than none."""
        wrong = (
            self.changes - _CHANGES,
            (self.outsiders - _OUTSIDERS) / 4,
        )
        return 2 * sum(max(own, 0) for own in wrong) + max(_COVERAGE - self.coverage, 0)


def figures(spec: Spec, outputs: Iterable[Outputs]) -> Figures:
    results = _results(spec, outputs)
    known = [r for r in results if r.outputs.accent != NO_CLASS]
    short = [r for r in known if r.outputs.kind == "utterance"]
    unknown = [r for r in results if r.outputs.accent == NO_CLASS]
    right = defaultdict[str, list[bool]](list)
    for result in known:
        right[result.outputs.kind] += [a == result.outputs.accent for a in result.decisions]
    decided = [r for r in known if r.outputs.kind == "speaker" and r.end.accent]
    return Figures(
        _share((r.end.accent == spec.labels[r.outputs.accent] for r in decided), 0),
        # As if one more speaker were wrong.
        sum(right["speaker"]) / (len(right["speaker"]) + len(STARTS_S)),
        _share(right["utterance"], 1),
        _share((bool(r.end.accent) for r in short if r.end.speech_s >= _COVERED_S), 1),
        _share((len(set(r.decisions)) > 1 for r in known), 0),
        _share((bool(r.end.accent) for r in unknown if r.outputs.kind != "foreign"), 0),
        _share((bool(r.decisions) for r in unknown if r.outputs.kind == "foreign"), 0),
        _mean_expert_s(known),
    )


def choose_decide(spec: Spec, outputs: list[Outputs]) -> Spec:
    """The threshold that is precise enough, and nearest the other aims.

    If several meet them all it is the lowest or, given utterances, the middle one: that leaves a
    margin on both their precision and their coverage.
    """
    english = [own for own in outputs if own.kind != "foreign"]
    has_utterances, tried = any(own.kind == "utterance" for own in outputs), []
    for decide in _DECIDE:
        thresholds = replace(spec.thresholds, decide=decide, keep=round(decide - _KEEP_BELOW, 2))
        spec = replace(spec, thresholds=thresholds)
        found = figures(spec, english)
        if decide == _DECIDE[-1] or all(
            precision >= least or (has_utterances and decide >= traded_from)
            for precision, (least, traded_from) in zip(found, _PRECISIONS, strict=False)
        ):
            tried.append((found.shortfall, spec))
            if not has_utterances and not found.shortfall:
                break
    least = min(shortfall for shortfall, _ in tried)
    best = [spec for shortfall, spec in tried if shortfall == least]
    return best[(len(best) - 1) // 2]


def choose_english(spec: Spec, outputs: list[Outputs]) -> Spec:
    """The lowest threshold that keeps accents from other languages, raised while that is free."""
    foreign = [own for own in outputs if own.kind == "foreign"]
    if not (english := spec.english) or not foreign:
        return spec
    known = [own for own in outputs if own.accent != NO_CLASS and not own.start_s]
    chosen, most_decided = None, None
    for decide in _ENGLISH:
        keep = round(min(decide - 0.2, 0.5), 2)
        tried = replace(spec, english=replace(english, decide=decide, keep=keep))
        decided = _share((bool(r.end.accent) for r in _results(tried, known)), 0)
        most_decided = most_decided or decided
        if chosen and decided < most_decided - _ENGLISH_LOST:
            break
        if figures(tried, foreign).foreign <= _FOREIGN:
            chosen = tried
    return chosen or tried


def _likeliest(result: _Result) -> str | None:
    posterior = result.end.posterior
    return max(posterior, key=posterior.__getitem__) if posterior else None


def choose_rest(spec: Spec, outputs: list[Outputs], expert_s: float) -> Spec:
    """Of the limits under which the expert takes `expert_s` of a speaker's trial on average, those
    that change the fewest answers of an expert that never rests. If there are none, the cheapest.

    That needs no labels, so a few speakers tell the limits apart better than by their accuracy.
    """
    if not ((expert := spec.expert) and expert.schedule):
        return spec
    known, tried = [own for own in outputs if own.accent != NO_CLASS], []
    unrested = list(map(_likeliest, _results(without_rest(spec), known)))
    for rest_above, share in itertools.product(_REST_ABOVE, _BUDGET_SHARES):
        schedule = replace(expert.schedule, budget_s=round(expert.schedule.budget_s * share, 1))
        own = replace(spec, expert=replace(expert, rest_above=rest_above, schedule=schedule))
        results = _results(own, known)
        cost_s = _mean_expert_s(results)
        changed = _share(
            (_likeliest(r) != top for r, top in zip(results, unrested, strict=True)), 0
        )
        _log.debug("%s, %s: %.1f s, %.3f changed", rest_above, schedule, cost_s, changed)
        tried.append((max(cost_s - expert_s, 0), changed, cost_s, own))
    return min(tried, key=lambda own: own[:3])[3]
