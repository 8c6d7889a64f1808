"""A circuit breaker: a back end that has failed is probed in the background until it answers."""

import asyncio
import logging
import time

from ..memory import MemoryBudget, Reservation
from ..utterance import MONO_16K, Utterance
from .base import Backend, BackendError, RequestRejected, Speech, Transcription
from .target import transcribe_within

_FIRST_PROBE_S, _MAX_PROBE_S = 1, 10
_PROBE_AUDIO_S, _PROBE_MEMORY_MIB = 0.5, 32

_log = logging.getLogger(__name__)


class CircuitBreaker:
    """A probe transcribes silence, because a hung recogniser often still accepts connections and
    describes itself."""

    def __init__(self, backend: Backend, route: str, timeout_s: float, language: str) -> None:
        self._backend = backend
        self.route, self.timeout_s, self.language = route, timeout_s, language
        self._retry_at = 0.0
        self._probing: asyncio.Task[None] | None = None
        self._retired = False

    @property
    def is_up(self) -> bool:
        return self._probing is None

    @property
    def retry_after_s(self) -> float:
        """What is left of the wait that the back end asked for."""
        return max(self._retry_at - time.monotonic(), 0)

    async def transcribe(self, speech: Speech) -> Transcription:
        """Tries the back end whether or not it `is_up`."""
        try:
            transcription = await transcribe_within(self._backend, speech, self.timeout_s)
        except RequestRejected:
            raise
        except BackendError as error:
            self._note_wait(error)
            if self.is_up and not self._retired:
                self._probing = asyncio.create_task(self._probe())
            raise
        if not self.retry_after_s:
            self._stop_probing()
        return transcription

    def close(self) -> None:
        """Probe no more. Requests that have begun go on."""
        self._retired = True
        self._stop_probing()

    def _stop_probing(self) -> None:
        if self._probing:
            self._probing.cancel()
        self._probing = None

    def _note_wait(self, error: BackendError) -> None:
        if error.retry_after_s:
            self._retry_at = max(self._retry_at, time.monotonic() + error.retry_after_s)

    async def _probe(self) -> None:
        delay_s = _FIRST_PROBE_S
        while True:
            await asyncio.sleep(delay_s)
            while self.retry_after_s:  # An utterance that is waiting it out goes first.
                await asyncio.sleep(self.retry_after_s + _FIRST_PROBE_S)
            memory = Reservation(MemoryBudget(_PROBE_MEMORY_MIB))
            silence = Utterance(MONO_16K, {"language": self.language}, memory)
            silence.append(bytes(MONO_16K.size(_PROBE_AUDIO_S)))
            silence.end()
            try:
                await transcribe_within(self._backend, silence, self.timeout_s)
                break
            except RequestRejected:
                break
            except BackendError as error:
                self._note_wait(error)
                delay_s = min(2 * delay_s, _MAX_PROBE_S)
        self._probing = None
        _log.info('route "%s" is back', self.route)
