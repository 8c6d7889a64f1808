"""The engine: audio of many streams in, events out. It knows no socket, clock or device."""

import numpy as np
from numpy.typing import ArrayLike

from .decider import Decider
from .errors import StreamdError
from .events import Event
from .features.analyser import Analyser
from .features.backlog import Backlog
from .inference.model import Model

_MAX_ID_CHARACTERS = 255
_BATCH_BLOCKS = 128  # Over all streams. It bounds the memory of a pass.


class _Stream:
    """All of one stream's state."""

    def __init__(
        self,
        name: str,
        rate: float,
        new_speaker_after_s: float | None,
        model: Model,
        analyser: Analyser,
    ) -> None:
        self.settings = name, rate, new_speaker_after_s
        self.backlog = Backlog(rate, analyser)
        self.feature_state = analyser.new_states(1)[0]
        self.network_state = model.new_states(1)[0]
        self.decider = Decider(name, model.spec, new_speaker_after_s)


class Engine:
    """Use it from one thread. Its kernels are compiled once the constructor returns."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self._block_frames = model.spec.features.block_frames
        self._analyser = Analyser(model.spec.features.rate)
        self._streams: dict[str, _Stream] = {}

    def __len__(self) -> int:
        return len(self._streams)

    def open(self, name: str, rate: float, new_speaker_after_s: float | None = None) -> None:
        if not 0 < len(name) <= _MAX_ID_CHARACTERS or "/" in name or not name.isprintable():
            raise StreamdError(
                f'"{name}" is no stream id: an id has 1 to {_MAX_ID_CHARACTERS} printable '
                'characters, and no "/"'
            )
        if new_speaker_after_s is not None and not new_speaker_after_s >= 0:
            raise StreamdError(
                f"new_speaker_after_s is {new_speaker_after_s}; it must be 0 or more"
            )
        if name in self._streams:
            raise StreamdError(f'stream "{name}" is already open')
        self._streams[name] = _Stream(name, rate, new_speaker_after_s, self._model, self._analyser)

    def push(self, name: str, samples: ArrayLike) -> None:
        """Queue audio for the next `step`."""
        self._stream(name).backlog.push(samples)

    def step(self) -> list[Event]:
        """Process every whole block that is queued, for all streams together."""
        return self._drain(list(self._streams.values()))

    def reset(self, name: str) -> list[Event]:
        """Make the stream as new. Its queued audio is dropped, and its decision lapses."""
        old = self._stream(name)
        self._streams[name] = _Stream(*old.settings, self._model, self._analyser)
        return old.decider.forget(old.backlog.received_s)

    def close(self, name: str, reason: str) -> list[Event]:
        """Process the rest of the stream. The last event is its `End`."""
        stream = self._stream(name)
        del self._streams[name]
        stream.backlog.finish(self._block_frames, self._model.spec.network.delay_frames)
        return [*self._drain([stream]), stream.decider.end(stream.backlog.received_s, reason)]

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
        frames = self._analyser(np.array([s.backlog.take(count) for s in batch]), feature_states)
        speech, logits, states = self._model.run(frames, np.array([s.network_state for s in batch]))

        events = []
        for i, stream in enumerate(batch):
            stream.feature_state[:], stream.network_state[:] = feature_states[i], states[i]
            for block in zip(speech[i].tolist(), logits[i].tolist(), strict=True):
                events += stream.decider.hear(*block, stream.backlog.received_s)
        return events
