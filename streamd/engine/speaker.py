"""One speaker: their evidence, the expert's work on their speech, and their decision."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ..events import State
from ..features.layout import FRAME_RATE
from ..inference.spec import Expert, Spec
from .fusion import Fusion
from .routing import Routing

type RunExpert = Callable[[list[Any]], np.ndarray]  # From some blocks' audio to logits.


class Rules:
    """What a stream is decided by. `may_run_expert` is asked before each window."""

    def __init__(
        self,
        spec: Spec,
        run_expert: RunExpert | None = None,
        routing: Routing | None = None,
        speakers: bool = True,
    ) -> None:
        self.spec, self.fusion, self.run_expert = spec, Fusion(spec), run_expert
        self.routing = routing or Routing(spec.labels)
        self.tracking = spec.speakers if speakers else None
        self.may_run_expert: Callable[[], bool] = lambda: True

    def seconds(self, blocks: int) -> float:
        return blocks * self.spec.features.block_frames / FRAME_RATE


class Estimate(NamedTuple):
    posterior: dict[str, float] | None = None
    routes: dict[str, float] | None = None  # Only where accents are grouped.
    english: float | None = None
    state: State = "listening"
    route: str | None = None
    accent: str | None = None  # The likeliest in `route`.
    confidence: float | None = None  # The probability of `route`.


@dataclass(slots=True, eq=False)
class Block:
    """A block of speech, for as long as it can be credited to another speaker."""

    start_s: float
    evidence: np.ndarray
    audio: Any  # The expert's input, until it is no longer needed.
    speaker: Speaker
    window: Window | None = None  # The latest that held it.
    restarts: bool = False  # Whether the network has forgotten all speech before it.
    carried: np.ndarray | None = None  # What each second's evidence holds of the last speaker.


@dataclass(slots=True, eq=False)
class Window:
    """The expert's result for some blocks."""

    blocks: Sequence[Block]
    evidence: np.ndarray
    speaker: Speaker | None  # None if it mixes several.


class Tally:
    """A speaker's evidence, both fading and whole."""

    __slots__ = "blocks", "fading", "since_s", "whole"

    def __init__(self, size: int) -> None:
        self.fading, self.whole = np.zeros(size), np.zeros(size)
        self.blocks, self.since_s = 0, math.inf

    def add_block(self, block: Block, fade: float) -> None:
        if not self.blocks:
            self.since_s = block.start_s
        self.blocks += 1
        self.fading *= fade
        evidence, carried = block.evidence, block.carried
        self.add(evidence if carried is None else evidence - evidence[0] * carried)

    def add(self, evidence: np.ndarray) -> None:
        self.fading += evidence
        self.whole += evidence

    def absorb(self, other: Tally) -> Tally:
        self.fading += other.fading
        self.whole += other.whole
        self.blocks, self.since_s = self.blocks + other.blocks, min(self.since_s, other.since_s)
        return self


class Speaker:
    def __init__(self, rules: Rules, channel: int) -> None:
        self._rules, self.channel = rules, channel
        self.number: int | None = None  # Given when they are first reported.
        self.tally = Tally(rules.fusion.size)
        self.settled = Tally(rules.fusion.size)  # The part that can no longer be reassigned.
        self.merged_into: Speaker | None = None
        self.pending: list[Block] = []  # For the expert's next window.
        self.windows: list[Window] = []  # Those that are not settled.
        self.estimate = Estimate()
        self.degraded = False  # Whether the last window that they needed was refused.
        self._spent_s = 0.0  # Of the expert's budget.

    @property
    def speech_s(self) -> float:
        return self._rules.seconds(self.tally.blocks)

    def current(self) -> Speaker:
        """Themselves, or whoever they turned out to be."""
        speaker = self
        while speaker.merged_into:
            speaker = speaker.merged_into
        return speaker

    def set_pending(self, blocks: Iterable[Block]) -> None:
        if expert := self._rules.spec.expert:
            self.pending = sorted(blocks, key=lambda block: block.start_s)[-expert.window_blocks :]

    def update(self) -> None:
        """Run the expert if a window is due, and bring the estimate up to date."""
        if (expert := self._rules.spec.expert) and self._rules.run_expert:
            del self.pending[: -expert.window_blocks]
            if expert.schedule:
                self._follow_schedule(expert, expert.schedule.refill)
            elif expert.due_blocks(blocks := self.tally.blocks):
                self._offer(blocks <= expert.window_blocks or not self._is_confident(expert))
        self.refresh()

    def refresh(self) -> None:
        self.estimate = self._estimate(self.tally.fading)

    def flush(self, last: bool) -> bool:
        """Give the expert the remainder, at a pause or if it is the `last` of their speech.
        Returns whether the estimate has changed."""
        expert, thresholds = self._rules.spec.expert, self._rules.spec.thresholds
        if not (expert and expert.schedule) or len(self.pending) < expert.schedule.min_blocks:
            return False
        if not last and self.speech_s < thresholds.min_speech_s:
            return False  # No decision could follow, and a longer window will tell more.
        self._offer(needed := self._is_needed(expert))
        self.pending = []
        if needed:
            self.refresh()
        return needed

    def overall(self) -> Estimate:
        """From all of their speech, without fading."""
        return self._estimate(self.tally.whole)

    def _follow_schedule(self, expert: Expert, refill: float) -> None:
        self._spent_s = max(self._spent_s - refill * self._rules.fusion.block_s, 0)
        due = expert.window_blocks if self._has_windows() else expert.first_blocks
        if len(self.pending) >= min(due, expert.window_blocks):
            self._offer(self._is_needed(expert))
            self.pending = []

    def _has_windows(self) -> bool:
        return self.tally.whole.item(self._rules.fusion.expert_at) > 0

    def _is_confident(self, expert: Expert) -> bool:
        return (self.estimate.confidence or 0) > expert.rest_above

    def _is_needed(self, expert: Expert) -> bool:
        assert expert.schedule
        if not self._has_windows():
            return True
        if self._spent_s + self._rules.seconds(len(self.pending)) > expert.schedule.budget_s + 1e-6:
            return False
        english, chance = self._rules.spec.english, self.estimate.english
        foreign = english and chance is not None and chance < english.rest_below
        return not (foreign or self._is_confident(expert))

    def _offer(self, needed: bool) -> None:
        """Run the expert on the pending blocks, if they are `needed` and it may run."""
        rules, blocks = self._rules, tuple(self.pending)
        self.degraded = needed and not rules.may_run_expert()
        if self.degraded or not (needed and rules.run_expert):
            return
        logits = rules.run_expert([block.audio for block in blocks])
        window = Window(blocks, rules.fusion.of_window(len(blocks), logits), self)
        self.tally.add(window.evidence)
        self._spent_s += rules.seconds(len(blocks))
        if rules.tracking:
            for block in blocks:
                block.window = window
            self.windows.append(window)

    def _estimate(self, evidence: np.ndarray) -> Estimate:
        rules, routing = self._rules, self._rules.routing
        thresholds, speech_s = rules.spec.thresholds, self.speech_s
        scores, english = rules.fusion(evidence)
        posterior = routing.posterior(scores)
        routes = routing.add_up(posterior)
        shown = routes if routing.grouped else None
        foreign = False
        if speech_s >= thresholds.min_speech_s:
            may_decide, may_keep = self._language_allows(english)
            route, standing = max(routes, key=routes.__getitem__), self.estimate.route
            if not ((may_decide or (may_keep and standing)) and routes[route] >= thresholds.decide):
                kept = standing and may_keep and routes[standing] >= thresholds.keep
                route = standing if kept else None  # type: ignore[assignment]
            if route:
                accent = max(routing.routes[route], key=posterior.__getitem__) if shown else route
                return Estimate(posterior, shown, english, "decided", route, accent, routes[route])
            foreign = not may_keep
        unknown = foreign or speech_s >= thresholds.unknown_after_s
        return Estimate(posterior, shown, english, "unknown" if unknown else "listening")

    def _language_allows(self, chance: float | None) -> tuple[bool, bool]:
        """Whether a decision may be made, and whether one may be kept."""
        rules, english = self._rules, self._rules.spec.english
        if not english or chance is None:
            return True, True
        # The network alone is less sure of the language, so a first decision waits for the expert.
        awaited = english.expert_weight and rules.spec.expert and not self.degraded
        if awaited and not self._has_windows():
            return False, True
        return chance >= english.decide, chance >= english.keep
