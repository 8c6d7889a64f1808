"""The engine: audio of many streams in, events out. It knows no socket, clock or device."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from .decider import Decider
from .errors import StreamdError
from .events import End, Event
from .features.analyser import Analyser
from .features.backlog import SAMPLE_BYTES, Backlog
from .inference.model import Model
from .routing import Routing
from .samples import to_mono
from .wire import MAX_ID_CHARACTERS

_BATCH_BLOCKS = 48  # Over all streams. It bounds the memory of a pass.


@dataclass
class _Stream:
    """All of one stream's state."""

    settings: tuple[str, float, float | None]
    backlog: Backlog
    feature_state: np.ndarray
    network_state: np.ndarray
    decider: Decider
    delayed: bytearray  # For an expert: the samples that the network has not yet answered for.


class Engine:
    """Use it from one thread. Its kernels are compiled once the constructor returns.

    `tap` is given each push as it is heard: the stream, its rate, the first sample's number, and
    the mono samples.
    """

    def __init__(
        self,
        model: Model,
        routing: Routing | None = None,
        tap: Callable[[str, float, int, np.ndarray], None] | None = None,
    ) -> None:
        self._tap = tap
        self._model, self._routing = model, routing or Routing(model.spec.labels)
        self._block_frames = model.spec.features.block_frames
        self._analyser = Analyser(model.spec.features.rate)
        self._hop_bytes = self._analyser.hop_samples * SAMPLE_BYTES
        self._streams: dict[str, _Stream] = {}
        self._queued: dict[str, _Stream] = {}  # Those with audio since the last step.

    def __len__(self) -> int:
        return len(self._streams)

    def open(self, name: str, rate: float, new_speaker_after_s: float | None = None) -> None:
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
        self._streams[name] = self._new_stream(name, rate, new_speaker_after_s)

    def push(self, name: str, samples: ArrayLike) -> None:
        """Queue audio for the next `step`."""
        stream = self._queued[name] = self._stream(name)
        mono = to_mono(samples)
        heard = np.zeros_like(mono) if stream.decider.muted else mono
        if self._tap and len(heard):
            self._tap(name, stream.settings[1], stream.backlog.received_samples, heard)
        stream.backlog.push(heard)

    def missing_s(self, name: str) -> float:
        """The stream's next event needs at least this much more audio."""
        return self._stream(name).backlog.missing_s(self._block_frames)

    def peek(self, name: str) -> End:
        """What is known of the stream so far, in the form of its end."""
        stream = self._stream(name)
        return stream.decider.end(stream.backlog.received_s, "open")

    def mute(self, name: str, muted: bool) -> None:
        """Hear what is pushed from now as silence, of a kind that starts no new speaker."""
        self._stream(name).decider.muted = muted

    def step(self) -> list[Event]:
        """Process every whole block that is queued, for all streams together."""
        queued, self._queued = self._queued, {}
        return self._drain(list(queued.values()))

    def reset(self, name: str) -> list[Event]:
        """Make the stream as new, though still muted. Queued audio goes, and a decision lapses."""
        old = self._stream(name)
        self._streams[name] = self._new_stream(*old.settings)
        self._queued.pop(name, None)
        self.mute(name, old.decider.muted)
        return old.decider.forget(old.backlog.received_s)

    def close(self, name: str, reason: str) -> list[Event]:
        """Process the rest of the stream. The last event is its `End`."""
        stream = self._stream(name)
        del self._streams[name]
        self._queued.pop(name, None)
        stream.backlog.finish(self._block_frames, self._model.spec.network.delay_frames)
        return [*self._drain([stream]), stream.decider.end(stream.backlog.received_s, reason)]

    def _new_stream(self, name: str, rate: float, new_speaker_after_s: float | None) -> _Stream:
        spec = self._model.spec
        return _Stream(
            (name, rate, new_speaker_after_s),
            Backlog(rate, self._analyser),
            self._analyser.new_states(1)[0],
            self._model.new_states(1)[0],
            Decider(name, spec, new_speaker_after_s, self._routing, self._model.consult),
            bytearray(spec.network.delay_frames * self._hop_bytes if spec.expert else 0),
        )

    def _stream(self, name: str) -> _Stream:
        if name not in self._streams:
            raise StreamdError(f'stream "{name}" is not open')
        return self._streams[name]

    def _drain(self, streams: list[_Stream]) -> list[Event]:
        events = []
        while streams := [s for s in streams if s.backlog.ready_frames >= self._block_frames]:
            for first in range(0, len(streams), _BATCH_BLOCKS):
                events += self._process(streams[first : first + _BATCH_BLOCKS])
        return events

    def _process(self, batch: list[_Stream]) -> list[Event]:
        """One kernel call and one network call, on as many blocks as every stream has."""
        ready = min(stream.backlog.ready_frames for stream in batch) // self._block_frames
        count = min(ready, _BATCH_BLOCKS // len(batch)) * self._block_frames
        feature_states = np.array([stream.feature_state for stream in batch])
        samples = np.array([stream.backlog.take(count) for stream in batch])
        frames = self._analyser(samples, feature_states)
        speech, logits, states = self._model.run(frames, np.array([s.network_state for s in batch]))

        events, expert, no_audio = [], self._model.spec.expert, [bytearray()] * speech.shape[1]
        for i, stream in enumerate(batch):
            stream.feature_state[:], stream.network_state[:] = feature_states[i], states[i]
            audio = self._answered(stream, samples[i], count) if expert else no_audio
            for block in zip(speech[i].tolist(), logits[i].tolist(), audio, strict=True):
                events += stream.decider.hear(*block, stream.backlog.received_s)
        return events

    def _answered(self, stream: _Stream, samples: np.ndarray, frames: int) -> list[bytearray]:
        """The samples of each block that the network has just answered for."""
        delayed, size = stream.delayed, self._block_frames * self._hop_bytes
        delayed += samples[self._analyser.lead_samples :].tobytes()[: frames * self._hop_bytes]
        blocks = [delayed[at : at + size] for at in range(0, frames * self._hop_bytes, size)]
        del delayed[: frames * self._hop_bytes]
        return blocks
