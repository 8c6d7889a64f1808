"""Cutting a stream into utterances at its pauses. It knows no socket or clock.

Positions are the daemon's `audio_s`. That of a posterior is 0.2 to 0.4 s after its speech.
"""

from typing import NamedTuple

_LEAD_S = 1.2  # Kept before the first posterior, for words that start softly.
_TAIL_S = 0.3  # Kept after the last.
_SAID_S, _UNSAID_S = 0.1, 0.5  # Before a posterior: all its speech is over; none has begun.
_LATE_S = 0.3  # How far posteriors may lag the audio that has come.
_BLOCK_S = 0.2
_LONG_S, _LONGEST_S = 15, 28  # After the first, any gap ends an utterance. Whisper hears 30 s.


class Piece(NamedTuple):
    """Part of an utterance."""

    start_s: float
    audio: bytes
    last: bool


class Cutter:
    """Takes mono s16le. The pieces never overlap, and leave out only the middle of pauses."""

    def __init__(self, rate: float, start: int, pause_s: float) -> None:
        self.rate, self._pause_s = rate, pause_s
        self._audio, self._start = bytearray(), start  # Not yet given out; its first sample.
        self._began_s: float | None = None  # Of the open utterance.
        self._spoke_s = 0.0

    @property
    def next_sample(self) -> int:
        return self._start + len(self._audio) // 2

    def add(self, audio: bytes) -> list[Piece]:
        """The posteriors of all earlier audio have been given to `speech`."""
        pieces = self._quiet_until(self.next_sample / self.rate - _LATE_S)
        self._audio += audio
        return pieces

    def speech(self, audio_s: float) -> list[Piece]:
        """A posterior."""
        pieces = self._quiet_until(audio_s)
        if self._began_s is None:
            self._began_s = self._start / self.rate
        self._spoke_s = audio_s
        return [*pieces, Piece(*self._take(audio_s - _SAID_S), last=False)]

    def flush(self) -> list[Piece]:
        """End any open utterance with the audio that has come."""
        return [] if self._began_s is None else self._close(self._spoke_s + _LEAD_S)

    def _quiet_until(self, audio_s: float) -> list[Piece]:
        """No posterior will come before this position."""
        pieces = []
        if self._began_s is not None:
            length_s = audio_s - self._began_s
            pause_s = self._pause_s if length_s < _LONG_S else _BLOCK_S
            if audio_s - self._spoke_s > pause_s + _BLOCK_S / 2 or length_s > _LONGEST_S:
                pieces = self._close(min(self._spoke_s + _TAIL_S, audio_s - _UNSAID_S))
        if self._began_s is None:
            self._take(audio_s - _LEAD_S)
        return pieces

    def _close(self, until_s: float) -> list[Piece]:
        self._began_s = None
        return [Piece(*self._take(until_s), last=True)]

    def _take(self, until_s: float) -> tuple[float, bytes]:
        start_s, size = (
            self._start / self.rate,
            2 * max(round(until_s * self.rate) - self._start, 0),
        )
        audio = bytes(self._audio[:size])
        del self._audio[:size]
        self._start += len(audio) // 2
        return start_s, audio
