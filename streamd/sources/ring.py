"""A ring buffer in shared memory, between one writing process and one reading process."""

from typing import Any

HEADER_BYTES = 32
_WRITTEN, _READ, _OVERRUNS, _DROPPED = range(4)


class Ring:
    """Needs no lock: each counter has one writer, and moves only after the copy it stands for.

    `memory` starts as zeros, and holds HEADER_BYTES more than the ring does.
    """

    def __init__(self, memory: Any) -> None:
        self._counts = memoryview(memory)[:HEADER_BYTES].cast("Q")
        self._buffer = memoryview(memory)[HEADER_BYTES:]

    @property
    def overruns(self) -> int:
        return self._counts[_OVERRUNS]

    @property
    def dropped_bytes(self) -> int:
        return self._counts[_DROPPED]

    def count_overrun(self, dropped_bytes: int = 0) -> None:
        self._counts[_OVERRUNS] += 1
        self._counts[_DROPPED] += dropped_bytes

    def write(self, block: bytes) -> None:
        """Copy `block` in, or count it as dropped if it does not fit."""
        size, written = len(self._buffer), self._counts[_WRITTEN]
        if len(block) > size - (written - self._counts[_READ]):
            return self.count_overrun(len(block))
        start = written % size
        head = min(len(block), size - start)
        self._buffer[start : start + head] = block[:head]
        self._buffer[: len(block) - head] = block[head:]
        self._counts[_WRITTEN] = written + len(block)

    def read(self) -> bytes:
        """A copy of everything written since the last read."""
        size, written, read = len(self._buffer), self._counts[_WRITTEN], self._counts[_READ]
        start, stop = read % size, read % size + written - read
        block = b"".join([self._buffer[start:stop], self._buffer[: max(stop - size, 0)]])
        self._counts[_READ] = written
        return block
