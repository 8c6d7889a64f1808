"""What the daemon needs of an input."""

from abc import ABC, abstractmethod

import numpy as np


class Source(ABC):
    """An input is open once it is constructed, and its audio begins at `start`."""

    stream: str
    rate: float
    eager = False  # Whether to `read` again at once, and not by the clock.
    overruns = 0
    dropped_s = 0.0

    def start(self) -> None:  # noqa: B027
        pass

    @abstractmethod
    def read(self) -> np.ndarray | None:
        """The samples that have come, perhaps none, without waiting. None at the end."""

    def close(self) -> None:  # noqa: B027
        pass
