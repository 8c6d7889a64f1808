"""Which connections are one client. Many clients connect anew for each utterance."""

import math
import time
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from .talker import Talker

_REMEMBERED = 256


@dataclass
class _Client:
    connections: int = 0
    crowded_at: float = -math.inf  # When it last had several connections.
    kept: Talker | None = None  # From its last connection.


class Clients:
    """Connections that overlap are different people behind one address, and inherit nothing."""

    def __init__(self, new_talker: Callable[[], Talker], forget_after_s: float) -> None:
        self._new_talker, self._forget_after_s = new_talker, forget_after_s
        self._clients: dict[Hashable, _Client] = {}  # The least recent first.

    @contextmanager
    def talker(self, who: Hashable) -> Iterator[Talker]:
        """For as long as one connection lasts."""
        client = self._clients[who] = self._clients.pop(who, _Client())
        talker, client.kept = client.kept or self._new_talker(), None
        client.connections += 1
        try:
            yield talker
        finally:
            client.connections -= 1
            if client.connections:
                client.crowded_at = time.monotonic()
            if time.monotonic() - client.crowded_at > self._forget_after_s:
                client.kept = talker
            else:
                talker.forget()
            idle = [key for key, other in self._clients.items() if not other.connections]
            for key in idle[:-_REMEMBERED]:
                if kept := self._clients.pop(key).kept:
                    kept.forget()
