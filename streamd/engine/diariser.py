"""One channel's speech, credited to its speakers.

The tracker may change its mind about recent blocks. Their evidence then moves with them, so each
speaker's tally is their settled evidence plus that of their recent blocks and windows.
"""

import math
from collections import Counter
from collections.abc import Callable
from itertools import pairwise
from typing import Any

import numpy as np

from ..features.layout import FRAME_RATE
from ..inference.spec import Thresholds
from .speaker import Block, Rules, Speaker, Tally, Window
from .tracker import Tracker

# Across a pause this short, speech counts as going on, and the lower threshold holds.
_GOING_ON_FRAMES = 40
_AUDIO_S = 4.0  # The speech whose audio is kept, in case the expert needs it for another speaker.
# After a change of speaker, the network's state still holds the last one's accent and language.
# This share of its output is theirs at first, and falls to 1/e in this long. It is subtracted.
_CARRIED_SHARE, _CARRY_OVER_S, _LEAST_SHARE = 0.75, 1.6, 0.03
_CARRIED_BLOCKS = 5  # The last speaker's output is their mean.
_PURITY = 0.75  # A window counts for a speaker who has this share of its blocks.


def is_speech(thresholds: Thresholds, chance: float, quiet_frames: float) -> bool:
    """The VAD's decision on a block, with hysteresis."""
    going_on = quiet_frames <= _GOING_ON_FRAMES
    return chance >= (thresholds.speech_continue if going_on else thresholds.speech_start)


class Diariser:
    """`settle` is given each block once its speaker is final. A speaker who leaves the channel's
    memory is appended to `retired`."""

    def __init__(
        self,
        rules: Rules,
        channel: int,
        settle: Callable[[Block], None] | None,
        retired: list[Speaker],
    ) -> None:
        self._rules, self._channel = rules, channel
        self._settle, self._retired = settle, retired
        self._block_frames = rules.spec.features.block_frames
        self._audio_blocks = math.ceil(_AUDIO_S / rules.fusion.block_s)
        expert = rules.spec.expert
        pause_s = expert.schedule.pause_s if expert and expert.schedule else 0
        self._flush_frames = self._block_frames * math.ceil(pause_s / rules.fusion.block_s - 1e-6)
        self._restart_s = (
            rules.spec.gate.restart_after_s + rules.spec.gate.hold_s
            if rules.spec.gate
            else math.inf
        )
        self._tracker: Tracker | None = None
        self._recent: list[Block] = []  # In step with the tracker's history.
        self.speakers: dict[int, Speaker] = {}  # By the tracker's label.
        self.present: Speaker | None = None
        self.turn_start_s = self.spurt_start_s = 0.0  # A talk spurt is speech between pauses.
        self.quiet_frames = math.inf

    @property
    def talking(self) -> bool:
        return self.quiet_frames <= _GOING_ON_FRAMES

    @property
    def identified(self) -> bool:
        return self._tracker.identified if self._tracker else not self._rules.tracking

    def is_speech(self, chance: float) -> bool:
        return is_speech(self._rules.spec.thresholds, chance, self.quiet_frames)

    def add_quiet(self) -> bool:
        """Returns whether the present speaker's estimate has changed."""
        self.quiet_frames += self._block_frames
        due = self.quiet_frames == self._flush_frames
        return bool(due and self.present and self.present.flush(last=False))

    def add_speech(self, start_s: float, evidence: np.ndarray, embedding: Any, audio: Any) -> None:
        if not self.talking:
            self.spurt_start_s = start_s
        rules, pause_s, self.quiet_frames = self._rules, self.quiet_frames / FRAME_RATE, 0
        if not (speaker := self.present):
            speaker = self.present = self.speakers[0] = self._new_speaker()
            self.turn_start_s = start_s
            if rules.tracking:
                self._tracker = Tracker(rules.tracking, len(embedding), rules.fusion.block_s)
        block = Block(start_s, evidence, audio, speaker)
        if self._recent:
            block.restarts = pause_s >= self._restart_s
            block.carried = self._carried(len(self._recent), block)
        speaker.tally.add_block(block, rules.fusion.fade)
        if audio is not None:
            speaker.pending.append(block)
        if tracker := self._tracker:
            self._settle_oldest(tracker.make_room())
            self._recent.append(block)
            if tracker.add(embedding, pause_s):
                self._reassign(tracker)
            if audio is not None:
                self._release_audio()
        elif self._settle:
            self._settle(block)
        (self.present or speaker).update()

    def end_utterance(self, last: bool) -> bool:
        """Returns whether the present speaker, or their estimate, has changed."""
        self.quiet_frames = math.inf
        moved = bool(self._tracker and self._tracker.end_utterance())
        if moved and self._tracker:
            self._reassign(self._tracker)
        for speaker in self.speakers.values():
            if last and speaker is not self.present:
                speaker.flush(last)
        return bool(self.present and self.present.flush(last)) or moved

    def forget(self) -> None:
        """Retire all the speakers, and drop their embeddings."""
        self._release(len(self._recent))
        for label in list(self.speakers):
            self._retire(label)
        self._tracker = self.present = None

    def _new_speaker(self) -> Speaker:
        return Speaker(self._rules, self._channel)

    def _carried(self, position: int, block: Block) -> np.ndarray | None:
        """For the block that follows this many recent ones."""
        before = self._recent[position - 1]
        if block.restarts:
            return None
        if before.speaker is not block.speaker:
            last = self._recent[max(position - _CARRIED_BLOCKS, 0) : position]
            evidence = np.sum([own.evidence for own in last], 0)
            return evidence * (_CARRIED_SHARE / (evidence[0] or 1))
        if before.carried is None or before.carried[0] < _LEAST_SHARE:
            return None
        return before.carried * math.exp(-self._rules.fusion.block_s / _CARRY_OVER_S)

    def _retire(self, label: int) -> None:
        speaker = self.speakers.pop(label)
        speaker.pending, speaker.windows = [], []
        self._retired.append(speaker)

    def _release_audio(self) -> None:
        if len(self._recent) > self._audio_blocks:
            old = self._recent[-self._audio_blocks - 1]
            if old not in old.speaker.pending:
                old.audio = None

    def _release(self, count: int) -> None:
        for block in self._recent[:count]:
            block.window = None
            if self._settle:
                self._settle(block)
        del self._recent[:count]

    def _settle_oldest(self, count: int) -> None:
        if not count:
            return
        for block in self._recent[:count]:
            block.speaker.settled.add_block(block, self._rules.fusion.fade)
        self._release(count)
        recent = set(self._recent)
        for speaker in self.speakers.values():
            for window in [w for w in speaker.windows if w.blocks[-1] not in recent]:
                speaker.windows.remove(window)
                speaker.settled.add(window.evidence)

    def _reassign(self, tracker: Tracker) -> None:
        """Follow the tracker's labels, and rebuild the tallies of the speakers concerned."""
        windows = [window for speaker in self.speakers.values() for window in speaker.windows]
        changed = set[Speaker]()
        if (label := tracker.evicted) in self.speakers:
            self._retire(label)
        if merged := tracker.merged:
            gone, kept = self.speakers.pop(merged[0]), self.speakers[merged[1]]
            kept.settled.absorb(gone.settled)
            kept.pending += gone.pending
            kept.estimate = kept.estimate if kept.estimate.route else gone.estimate
            gone.merged_into = kept
            changed.add(kept)
        for block, label in zip(self._recent, tracker.labels, strict=True):
            speaker = self.speakers.get(label) or self.speakers.setdefault(
                label, self._new_speaker()
            )
            if block.speaker is not speaker:
                changed |= {block.speaker, speaker}
                block.speaker = speaker
        for position, block in enumerate(self._recent[1:], 1):
            old, block.carried = block.carried, self._carried(position, block)
            if old is not None or block.carried is not None:
                changed.add(block.speaker)
        for window in windows:
            owners = Counter(block.speaker.current() for block in window.blocks)
            ((owner, count),) = owners.most_common(1)
            window.speaker = owner if count >= _PURITY * len(window.blocks) else None
        for label, speaker in list(self.speakers.items()):
            if speaker in changed:
                self._rebuild(speaker, [w for w in windows if w.speaker is speaker])
                if not speaker.tally.blocks:
                    del self.speakers[label]
        self.present = self._recent[-1].speaker
        for before, block in pairwise(self._recent):
            if before.speaker is not block.speaker:
                self.turn_start_s = block.start_s
        if self._recent[0].speaker is self.present and len(set(tracker.labels)) == 1:
            self.turn_start_s = min(self.turn_start_s, self._recent[0].start_s)

    def _rebuild(self, speaker: Speaker, windows: list[Window]) -> None:
        fusion = self._rules.fusion
        tally = speaker.tally = Tally(fusion.size).absorb(speaker.settled)
        own = [block for block in self._recent if block.speaker is speaker]
        waiting = sorted(windows, key=lambda window: -window.blocks[-1].start_s)
        for block in own:
            while waiting and waiting[-1].blocks[-1].start_s < block.start_s:
                tally.add(waiting.pop().evidence)
            tally.add_block(block, fusion.fade)
        for window in waiting:
            tally.add(window.evidence)
        speaker.windows = windows
        speaker.set_pending(
            block
            for block in {*own, *speaker.pending}
            if block.speaker.current() is speaker
            and block.audio is not None
            and not (block.window and block.window.speaker is speaker)
        )
        if tally.blocks:
            speaker.refresh()
