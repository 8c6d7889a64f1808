"""The engine: audio of many streams in, events out. It knows no socket, clock or device."""

import copy
import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike

from ..audio.samples import to_float
from ..errors import StreamdError
from ..events import MAX_ID_CHARACTERS, End, Event
from ..inference.model import Model
from . import tracker
from .channels import Downmix
from .decider import Decider
from .pipeline import Input, Pipeline
from .routing import Routing
from .speaker import Rules


@dataclass
class Stream:
    """All of one stream's state."""

    name: str
    rate: float
    new_speaker_after_s: float | None
    routing: Routing | None  # If it has its own.
    recording: bool
    samples: int  # Received. It starts above 0 if the stream came from another engine.
    input: Input
    decider: Decider
    downmix: Downmix = field(default_factory=Downmix)  # For the tap.

    @property
    def audio_s(self) -> float:
        return self.samples / self.rate


class Engine:
    """Use it from one thread. Its kernels are compiled once the constructor returns.

    `tap` is given each push: the stream, its rate, the first sample's number, and the samples in
    mono. Without `speakers`, all the voices and channels of a stream count as one speaker.

    `may_run_expert` is asked before each of the expert's windows, with the stream's name. If it
    refuses, the window is dropped, and that speaker's events are `degraded` until the next one.
    """

    def __init__(
        self,
        model: Model,
        routing: Routing | None = None,
        tap: Callable[[str, float, int, np.ndarray], None] | None = None,
        speakers: bool = True,
        may_run_expert: Callable[[str], bool] | None = None,
    ) -> None:
        self._tap, self._apart, self._may_run_expert = tap, speakers, may_run_expert
        self._rules = Rules(model.spec, model.run_expert, routing, speakers)
        self._pipeline = Pipeline(model, self._rules.fusion)
        self._streams: dict[str, Stream] = {}
        self._queued: dict[str, Stream] = {}  # Those with audio since the last step.
        self._early: dict[str, list[Event]] = {}  # Events that came about during a push.
        if self.tracks_speakers:
            tracker.kernel()

    def __len__(self) -> int:
        return len(self._streams)

    def __contains__(self, name: str) -> bool:
        return name in self._streams

    @property
    def tracks_speakers(self) -> bool:
        """Whether it tells voices apart within a channel."""
        return self._rules.tracking is not None

    def open(
        self,
        name: str,
        rate: float,
        new_speaker_after_s: float | None = None,
        routing: Routing | None = None,
        recording: bool = False,
    ) -> None:
        """`routing` replaces the engine's. A `recording` ends with a `RecordingEnd`."""
        if not 0 < len(name) <= MAX_ID_CHARACTERS or "/" in name or not name.isprintable():
            raise StreamdError(
                f'"{name[:80]}" is no stream id: an id has 1 to {MAX_ID_CHARACTERS} printable '
                'characters, and no "/"'
            )
        if new_speaker_after_s is not None and not new_speaker_after_s >= 0:
            raise StreamdError(
                f"new_speaker_after_s is {new_speaker_after_s}; it must be 0 or more"
            )
        if name in self._streams:
            raise StreamdError(f'stream "{name}" is already open')
        self._add(name, rate, new_speaker_after_s, routing, recording, 0)

    def push(self, name: str, samples: ArrayLike) -> None:
        """Queue audio, [n] or [n, channels], for the next `step`."""
        stream, audio = self._stream(name), to_float(samples)
        count, channels = audio.shape
        if not count:
            return
        if channels != len(stream.input.backlogs):
            if stream.input.backlogs[0].received_samples:
                self._early[name] = self._finish([stream], last=False)
            self._renew_input(stream, channels)
        if stream.decider.muted:
            audio = np.zeros_like(audio)
        if self._tap:
            self._tap(name, stream.rate, stream.samples, stream.downmix(audio))
        stream.input.push(audio)
        stream.samples += count
        self._queued[name] = stream

    def missing_s(self, name: str) -> float:
        """The stream's next event needs at least this much more audio."""
        return (
            self._stream(name).input.backlogs[0].missing_s(self._rules.spec.features.block_frames)
        )

    def quiet_s(self, name: str) -> float:
        """The stream's audio since its last speech."""
        return self._stream(name).decider.quiet_s

    def peek(self, name: str) -> End:
        """What is known of the stream so far, in the form of its end."""
        stream = self._stream(name)
        return stream.decider.peek(stream.audio_s, "open")

    def mute(self, name: str, muted: bool) -> None:
        """Treat what is pushed from now on as silence, of a kind that starts no new speaker."""
        self._stream(name).decider.muted = muted

    def step(self) -> list[Event]:
        """Process every whole block that is queued, for all streams together."""
        queued, self._queued = self._queued, {}
        return self._drain(list(queued.values()))

    def end_utterance(self, name: str) -> list[Event]:
        """Process all that was pushed, and settle who said it. Anyone may speak next."""
        stream = self._stream(name)
        events = self._finish([stream], last=False)
        self._renew_input(stream, len(stream.input.backlogs))
        return events

    def reset(self, name: str) -> list[Event]:
        """Make the stream as new, though still muted. Queued audio goes, and a decision lapses."""
        old = self._remove(name)
        new = self._add(name, old.rate, old.new_speaker_after_s, old.routing, old.recording, 0)
        new.decider.muted = old.decider.muted
        return self._early.pop(name, []) + old.decider.forget(old.audio_s)

    def hand_over(self, name: str, to: Engine, new_speaker_after_s: float | None) -> list[Event]:
        """The stream goes on in `to`, with a new speaker. A decision lapses.

        It keeps a routing of its own only if the labels are the same.
        """
        old = self._remove(name)
        events = self._early.pop(name, []) + old.decider.forget(old.audio_s)
        routing = old.routing if to._rules.spec.labels == self._rules.spec.labels else None
        new = to._add(name, old.rate, new_speaker_after_s, routing, old.recording, old.samples)
        new.decider.muted = old.decider.muted
        new.decider.inherit(old.decider)
        return events

    def close(self, name: str, reason: str) -> list[Event]:
        """Process the rest of the stream. The last event is its `End`."""
        return self.close_all([name], reason)

    def close_all(self, names: Sequence[str], reason: str) -> list[Event]:
        """Likewise, as one batch."""
        streams = [self._remove(name) for name in names]
        events = self._finish(streams, last=True)
        return events + [stream.decider.end(stream.audio_s, reason) for stream in streams]

    def _add(
        self,
        name: str,
        rate: float,
        new_speaker_after_s: float | None,
        routing: Routing | None,
        recording: bool,
        samples: int,
    ) -> Stream:
        audio = self._pipeline.new_input(rate, 1, self._apart, new_speaker_after_s)
        rules = copy.copy(self._rules)
        rules.routing = routing or rules.routing
        if self._may_run_expert:
            rules.may_run_expert = functools.partial(self._may_run_expert, name)
        decider = Decider(name, rules, new_speaker_after_s, recording, samples / rate)
        stream = Stream(
            name, rate, new_speaker_after_s, routing, recording, samples, audio, decider
        )
        self._streams[name] = stream
        return stream

    def _renew_input(self, stream: Stream, channels: int) -> None:
        stream.input = self._pipeline.new_input(
            stream.rate, channels, self._apart, stream.new_speaker_after_s
        )

    def _remove(self, name: str) -> Stream:
        stream = self._stream(name)
        del self._streams[name]
        self._queued.pop(name, None)
        return stream

    def _stream(self, name: str) -> Stream:
        if name not in self._streams:
            raise StreamdError(f'stream "{name}" is not open')
        return self._streams[name]

    def _finish(self, streams: list[Stream], last: bool) -> list[Event]:
        for stream in streams:
            stream.input.finish()
        events = self._drain(streams)
        return events + [e for s in streams for e in s.decider.end_utterance(s.audio_s, last)]

    def _drain(self, streams: list[Stream]) -> list[Event]:
        events = [e for s in streams for e in self._early.pop(s.name, ())] if self._early else []
        for i, outputs in self._pipeline.drain([stream.input for stream in streams]):
            events += streams[i].decider.process(outputs, streams[i].audio_s)
        return events
