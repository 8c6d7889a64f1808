"""Energy, F0, formants, MFCCs and log-mel, every 10 ms."""

from .table import extract
from .utterance import statistics

__all__ = ["extract", "statistics"]
