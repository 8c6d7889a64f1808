"""The daemon's loop: an input, through the engine, to the publisher."""

import logging
import signal
import time
from contextlib import ExitStack

import zmq

from .config import MICROPHONE_NEW_SPEAKER_AFTER_S, Config
from .engine import Engine
from .inference.model import Model
from .notify import notify
from .publisher import Publisher
from .sources.microphone import Microphone
from .sources.paced import PacedFile
from .sources.pcm import StandardInput
from .sources.source import Source

_STATUS_EVERY_S = 1.0
_TICK_MS = 40  # For inputs that are read by the clock.
_IDLE_TICK_MS = 250  # Otherwise. It bounds the wait for a stop.

_log = logging.getLogger(__name__)


def _open_source(config: Config) -> Source | None:
    kind, _, device = config.input.partition(":")
    if kind == "mic":
        return Microphone(device)
    if config.input == "-":
        return StandardInput(config.rate, config.encoding, config.channels)
    return None if config.input == "none" else PacedFile(config.input)


class _Daemon:
    def __init__(self, config: Config, resources: ExitStack) -> None:
        self._config = config
        self._stopping = False
        self._source = source = _open_source(config)
        if source:
            resources.callback(source.close)
        self._publisher = Publisher(config.publish)
        resources.callback(self._publisher.close)
        model = Model(config.model)
        self._model_name = model.spec.name
        self._engine = Engine(model)
        if source:
            patience_s = config.new_speaker_after_s
            if patience_s is None and isinstance(source, Microphone):
                patience_s = MICROPHONE_NEW_SPEAKER_AFTER_S
            self._engine.open(source.stream, source.rate, patience_s)
            source.start()
        self._reported_at, self._reported_cpu_s = time.monotonic(), time.process_time()

    def serve(self) -> None:
        for number in signal.SIGTERM, signal.SIGINT:
            signal.signal(number, self._stop)
        endpoint = self._publisher.endpoint
        _log.info(
            'ready: input "%s", model "%s", publishing on %s',
            self._config.input,
            self._model_name,
            endpoint,
        )
        notify("READY=1")
        reason = "error"
        try:
            reason = self._loop()
        finally:
            notify("STOPPING=1")
            if self._source:
                self._publisher.publish(self._engine.close(self._source.stream, reason))

    def _stop(self, *_signal: object) -> None:
        self._stopping = True

    def _loop(self) -> str:
        """Returns the reason why the stream ends."""
        source, publisher = self._source, self._publisher
        poller = zmq.Poller()
        poller.register(publisher.socket, zmq.POLLIN)
        if source and source.fileno is not None:
            poller.register(source.fileno, zmq.POLLIN)
        clocked = source is not None and source.fileno is None

        while not self._stopping:
            ready = dict(poller.poll(_TICK_MS if clocked else _IDLE_TICK_MS))
            if publisher.socket in ready:
                publisher.greet_subscribers()
            if source and (clocked or source.fileno in ready):
                if (samples := source.read()) is None:
                    return "ended"
                self._engine.push(source.stream, samples)
                publisher.publish(self._engine.step())
            if time.monotonic() - self._reported_at >= _STATUS_EVERY_S:
                self._report()
        return "shutdown"

    def _report(self) -> None:
        now, cpu_s, source = time.monotonic(), time.process_time(), self._source
        self._publisher.publish_status(
            {
                "model": self._model_name,
                "streams": len(self._engine),
                "input": source.stream if source else None,
                "input_state": "running" if source else "none",
                "overruns": source.overruns if source else 0,
                "dropped_s": source.dropped_s if source else 0.0,
                "load": (cpu_s - self._reported_cpu_s) / (now - self._reported_at),
            }
        )
        self._reported_at, self._reported_cpu_s = now, cpu_s
        notify("WATCHDOG=1")


def run(config: Config) -> None:
    """Serve until the input ends or a signal comes. Call it on the main thread."""
    with ExitStack() as resources:
        _Daemon(config, resources).serve()
