"""The daemon: its inputs, through the switchboard, until it is stopped."""

import asyncio
import gc
import logging
import signal
import time
from contextlib import AsyncExitStack, closing, suppress

import uvloop

from . import wire
from .binding import allow_many_files
from .capacity import Capacity
from .config import MICROPHONE_NEW_SPEAKER_AFTER_S, Config
from .engine import Engine
from .errors import StreamdError
from .inference.model import Model
from .notify import notify
from .pcm import Format
from .publisher import Publisher
from .routing import Routing
from .sources.microphone import Microphone
from .sources.paced import PacedFile
from .sources.source import Source
from .sources.stdin import StandardInput
from .switchboard import Switchboard
from .tap import Tap

_READ_EVERY_S = 0.04
# A quiet microphone is read less often, since waking costs more than hearing. No decision is late
# for it: one needs more speech than that.
_DOZE_AFTER_S, _DOZING_READ_EVERY_S = 2.0, 0.6

_log = logging.getLogger(__name__)


def _open_source(config: Config) -> Source | None:
    kind, _, device = config.source.partition(":")
    if kind == "mic":
        return Microphone(device)
    if config.source == "-":
        return StandardInput(Format(config.rate, config.encoding, config.channels))
    return None if config.source == "none" else PacedFile(config.source)


async def _open_network(config: Config, board: Switchboard, stack: AsyncExitStack) -> list[str]:
    """Returns where each input listens. Only those that are used are imported."""
    allow_many_files()
    places = []
    if config.ingest:
        from .network.ingest import Ingest

        ingest = Ingest(config.ingest, board, config.idle_timeout_s)
        stack.callback(ingest.close)
        places.append(f"ingest on {ingest.address}")
    if config.audiosocket:
        from .network.audiosocket import AudioSocket

        audiosocket = await AudioSocket().start(config.audiosocket, board)
        stack.callback(audiosocket.close)
        places.append(f"audiosocket on {audiosocket.address}")
    if config.websocket:
        from .network.websocket import WebSocket

        websocket = await WebSocket().start(
            config.websocket, board, config.both_tracks, config.origins
        )
        stack.push_async_callback(websocket.close)
        places.append(f"websocket on {websocket.address}")
    return places


class _Daemon:
    def __init__(self, config: Config, stack: AsyncExitStack) -> None:
        self._config, self._stack, self._loop = config, stack, asyncio.get_running_loop()
        self._source = source = _open_source(config)
        if source:
            stack.callback(source.close)
        self._publisher = stack.enter_context(closing(Publisher(config.publish)))
        tap = stack.enter_context(closing(Tap(config.audio))) if config.audio else None
        self._publishers = [self._publisher, *([tap] if tap else [])]
        model = Model(config.model)
        routing = Routing(model.spec.labels, config.accents, config.priors, config.routes)
        self._model_name, self._routing = model.spec.name, routing
        self._engine = Engine(model, routing, tap.publish_audio if tap else None)
        capacity = Capacity(model, config.max_streams) if config.has_network else None
        self._board = Switchboard(
            self._engine, self._publishers, capacity, config.new_speaker_after_s
        )
        self._board.before_input_control, self._spoke_at = self._catch_up, time.monotonic()
        self._stopped: asyncio.Future[str] = self._loop.create_future()  # With the reason.
        self._reported_at, self._reported_cpu_s = time.monotonic(), time.process_time()

    async def serve(self) -> None:
        config, loop, source = self._config, self._loop, self._source
        places = await _open_network(config, self._board, self._stack) if config.has_network else []
        if source:
            patience_s = config.new_speaker_after_s
            if patience_s is None and isinstance(source, Microphone):
                patience_s = MICROPHONE_NEW_SPEAKER_AFTER_S
            self._engine.open(source.stream, source.rate, patience_s)
            source.start()
            loop.call_soon(self._read, source)
        for publisher in self._publishers:
            loop.add_reader(publisher.fileno, publisher.greet_subscribers)
        loop.call_later(wire.STATUS_EVERY_S, self._report)
        loop.set_exception_handler(self._fail)
        for number in signal.SIGTERM, signal.SIGINT:
            loop.add_signal_handler(number, self._stop, "shutdown")
        gc.freeze()  # Or a full collection would walk all of Numba's objects, for 50 ms and more.
        settings = [f'input "{config.source}"', f'model "{self._model_name}"', *places]
        _log.info("ready: %s, publishing on %s", ", ".join(settings), self._publisher.endpoint)
        notify("READY=1")

        reason = "error"
        try:
            reason = await self._stopped
        finally:
            notify("STOPPING=1")
            for publisher in self._publishers:
                loop.remove_reader(publisher.fileno)
            self._end_source(reason)
            self._board.shut_down("error" if reason == "error" else "shutdown")

    def _stop(self, reason: str) -> None:
        if not self._stopped.done():
            self._stopped.set_result(reason)

    def _fail(self, _loop: object, context: dict[str, object]) -> None:
        """A callback raised. To go on would leave its work undone for ever, and nobody told."""
        error = context.get("exception")
        if isinstance(error, OSError) or "transport" in context:  # It ends one connection alone.
            self._board.complain("network", repr(error))
        elif isinstance(error, Exception) and not self._stopped.done():
            self._stopped.set_exception(error)

    def _read(self, source: Source) -> None:
        if self._stopped.done():
            return
        if self._hear(source):
            quiet_s = time.monotonic() - self._spoke_at
            dozing = isinstance(source, Microphone) and quiet_s > _DOZE_AFTER_S
            wait_s = _DOZING_READ_EVERY_S if dozing else _READ_EVERY_S
            self._loop.call_later(0 if source.eager else wait_s, self._read, source)
        elif self._config.has_network:
            self._end_source("ended")
        else:
            self._stop("ended")

    def _hear(self, source: Source) -> bool:
        """Returns whether the source goes on."""
        if (samples := source.read()) is not None and self._board.hear(source.stream, samples):
            self._spoke_at = time.monotonic()
        return samples is not None

    def _catch_up(self) -> None:
        """Hear what the microphone holds. If it has failed, the next `_read` says so."""
        if isinstance(self._source, Microphone):
            with suppress(StreamdError):
                self._hear(self._source)

    def _end_source(self, reason: str) -> None:
        self._catch_up()
        if self._source:
            self._board.announce(self._engine.close(self._source.stream, reason))
            self._source = None

    def _report(self) -> None:
        if self._stopped.done():
            return
        now, cpu_s, source = time.monotonic(), time.process_time(), self._source
        self._publisher.publish_other(
            wire.topic("status"),
            {
                "model": self._model_name,
                "accents": self._routing.candidates,
                "routes": list(self._routing.routes),
                "streams": len(self._engine),
                "input": source.stream if source else None,
                "input_state": "running" if source else "none",
                "overruns": source.overruns if source else 0,
                "dropped_s": source.dropped_s if source else 0.0,
                "load": (cpu_s - self._reported_cpu_s) / (now - self._reported_at),
                "capacity_used": round(abs(self._board.used), 6),
                **self._board.counts,
            },
        )
        self._reported_at, self._reported_cpu_s = now, cpu_s
        notify("WATCHDOG=1")
        self._loop.call_later(wire.STATUS_EVERY_S, self._report)


async def _run(config: Config) -> None:
    async with AsyncExitStack() as stack:
        await _Daemon(config, stack).serve()


def run(config: Config) -> None:
    """Serve until a signal comes, or the only input ends. Call it on the main thread."""
    uvloop.run(_run(config))
