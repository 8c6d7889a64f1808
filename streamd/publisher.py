"""Events onto a ZeroMQ socket, with standing decisions repeated to late subscribers."""

import errno
import os
import socket
import stat
import time
import uuid
from collections import Counter
from typing import Any

import msgpack
import zmq

from . import wire
from .events import Decision, End, Event, Posterior

_QUEUE_MESSAGES = 10_000  # Per subscriber. One that falls further behind loses the newer ones.
_MAX_SUBSCRIPTION_BYTES = 4096
_SUBSCRIPTIONS_PER_CALL = 100
_LINGER_MS = 500


def _check_ipc_path(path: str) -> None:
    """ZeroMQ would silently replace whatever is at the path."""
    if not os.path.lexists(path):
        return
    if not stat.S_ISSOCK(os.lstat(path).st_mode):
        raise OSError(errno.EEXIST, "the path exists and is not a socket")
    with socket.socket(socket.AF_UNIX) as probe:
        probe.setblocking(False)
        if probe.connect_ex(path) != errno.ECONNREFUSED:
            raise zmq.ZMQError(errno.EADDRINUSE)


class Publisher:
    def __init__(self, endpoint: str) -> None:
        self._context = zmq.Context()
        self.socket = self._context.socket(zmq.XPUB)
        self.socket.xpub_verbose = True
        self.socket.sndhwm = _QUEUE_MESSAGES
        self.socket.maxmsgsize = _MAX_SUBSCRIPTION_BYTES
        self.socket.linger = _LINGER_MS
        self.socket.ipv6 = "[" in endpoint
        try:
            if endpoint.startswith("ipc://"):
                _check_ipc_path(endpoint.removeprefix("ipc://"))
            self.socket.bind(endpoint)
        except (zmq.ZMQError, OSError) as error:
            self.close()
            raise wire.endpoint_error("publish on", endpoint, error) from error
        self.endpoint = self.socket.getsockopt_string(zmq.LAST_ENDPOINT)
        self._instance = uuid.uuid4().hex
        self._sent: Counter[str] = Counter()
        self._standing: dict[str, list[bytes]] = {}

    def publish(self, events: list[Event]) -> None:
        for event in events:
            message = self._send(wire.topic(event.kind, event.stream), vars(event))
            if isinstance(event, Decision) and event.accent:
                self._standing[event.stream] = message
            elif isinstance(event, Decision | End):
                self._standing.pop(event.stream, None)
            if isinstance(event, End):
                for kind in Posterior.kind, Decision.kind, End.kind:
                    del self._sent[wire.topic(kind, event.stream)]

    def publish_status(self, status: dict[str, Any]) -> None:
        self._send(wire.topic("status"), status)

    def greet_subscribers(self) -> None:
        """Call this when `socket` is readable. ZeroMQ sends a repeat to earlier subscribers too."""
        for _ in range(_SUBSCRIPTIONS_PER_CALL):
            if not self.socket.poll(0):
                return
            request = self.socket.recv()
            if request.startswith(b"\x01"):
                for message in self._standing.values():
                    if message[0].startswith(request[1:]):
                        self.socket.send_multipart(message)

    def close(self) -> None:
        self._context.destroy()

    def _send(self, topic: str, fields: dict[str, Any]) -> list[bytes]:
        header = {
            "v": wire.VERSION,
            "instance": self._instance,
            "seq": self._sent[topic],
            "time": time.time(),
        }
        self._sent[topic] += 1
        message = [topic.encode(), msgpack.packb(header | fields)]
        self.socket.send_multipart(message)
        return message
