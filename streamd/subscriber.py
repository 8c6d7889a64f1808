"""A client for what the daemon publishes."""

import math
import time
from collections.abc import Iterable
from typing import Any, Self

import msgpack
import zmq

from . import wire
from .errors import StreamdError

Message = dict[str, Any]
_REMEMBERED_STREAMS = 10_000


class Subscriber:
    """Iterate over it with `for` or `async for`, from one thread.

    Each message is the published map, with its `topic` added. `topics` are prefixes, such as
    "decision/" or "posterior/mic/". It connects in the background, and again after a restart.
    """

    def __init__(
        self, endpoint: str = wire.DEFAULT_ENDPOINT, topics: str | Iterable[str] = ""
    ) -> None:
        self._endpoint = endpoint
        self._socket = wire.connect(zmq.SUB, endpoint, "subscribe to")
        self._decisions: dict[bytes, tuple[str, int, float]] = {}
        for topic in [topics] if isinstance(topics, str) else topics:
            self._socket.subscribe(topic)

    def receive(self, timeout_s: float | None = None) -> Message | None:
        """The next message, or None if `timeout_s` passes first."""
        deadline = None if timeout_s is None else time.monotonic() + timeout_s
        while self._socket.poll(
            None if deadline is None else math.ceil(max(deadline - time.monotonic(), 0) * 1000)
        ):
            if message := self._decode(self._socket.recv_multipart()):
                return message
        return None

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Message:
        while not (message := self.receive()):
            pass
        return message

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Message:
        import zmq.asyncio  # Blocking programs are spared asyncio's start-up.

        poller = zmq.asyncio.Poller()
        poller.register(self._socket, zmq.POLLIN)
        while not (message := self.receive(0)):
            await poller.poll()
        return message

    def close(self) -> None:
        self._socket.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_error: object) -> None:
        self.close()

    def _decode(self, frames: list[bytes]) -> Message:
        """Empty for a decision that this subscriber has had, repeated for a newcomer."""
        try:
            topic, payload = frames
            message: Message = {"topic": topic.decode(), **msgpack.unpackb(payload)}
            version, identity = message["v"], (message["instance"], message["seq"], message["time"])
        except (ValueError, TypeError, KeyError) as error:
            raise StreamdError(
                f'"{self._endpoint}" sent a message that is not streamd\'s'
            ) from error
        if version != wire.VERSION:
            raise StreamdError(f'"{self._endpoint}" speaks protocol {version}, not {wire.VERSION}')
        if topic.startswith(b"decision/"):
            if self._decisions.pop(topic, None) == identity:
                message = {}
            self._decisions[topic] = identity
            if len(self._decisions) > _REMEMBERED_STREAMS:
                del self._decisions[next(iter(self._decisions))]
        return message
