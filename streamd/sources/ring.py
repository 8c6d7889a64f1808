"""A ring buffer between one writing thread and one reading thread."""

import numpy as np


class Ring:
    """Needs no lock: each counter has one writer, and moves only after the copy it stands for."""

    def __init__(self, frames: int, channels: int) -> None:
        self._buffer = np.zeros((frames, channels), np.float32)
        self._written = 0
        self._read = 0
        self.overruns = 0
        self.dropped_frames = 0

    def write(self, block: np.ndarray) -> None:
        """Copy `block` [frames, channels] in, or count it as dropped if it does not fit."""
        size = len(self._buffer)
        if len(block) > size - (self._written - self._read):
            self.overruns += 1
            self.dropped_frames += len(block)
            return
        start = self._written % size
        head = min(len(block), size - start)
        self._buffer[start : start + head] = block[:head]
        self._buffer[: len(block) - head] = block[head:]
        self._written += len(block)

    def read(self) -> np.ndarray:
        """A copy of everything written since the last read."""
        size, written = len(self._buffer), self._written
        start, stop = self._read % size, self._read % size + written - self._read
        block = np.concatenate([self._buffer[start:stop], self._buffer[: max(stop - size, 0)]])
        self._read = written
        return block
