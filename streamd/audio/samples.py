"""Sample arrays: validation, conversion to float32, downmixing and resampling."""

import numpy as np
import soxr
from numpy.typing import ArrayLike

from ..errors import StreamdError

MIN_RATE, MAX_RATE = 1000, 768_000
MAX_CHANNELS = 64
MAX_AMPLITUDE = 65536  # Some programs write floats on the scale of 16-bit integers.
_INT16, _INT16_STEP = np.dtype(np.int16), np.float32(2**-15)
_OPPOSITE_PHASE = -0.7  # A correlation.


def check_format(rate: float, channels: int = 1) -> None:
    if not MIN_RATE <= rate <= MAX_RATE:
        raise StreamdError(f"the sample rate is {rate} Hz; it must be {MIN_RATE} to {MAX_RATE}")
    if not 1 <= channels <= MAX_CHANNELS:
        raise StreamdError(f"there are {channels} channels; there must be 1 to {MAX_CHANNELS}")


def to_float(samples: ArrayLike) -> np.ndarray:
    """[n] or [n, channels] as float32 [n, channels]. Integers are PCM. NaN and infinity are 0."""
    array = np.asarray(samples)
    if array.dtype == _INT16 and array.ndim == 1:  # As on every telephone line.
        return (array.astype(np.float32) * _INT16_STEP)[:, None]
    if array.dtype.kind != "f" and array.dtype.str[1:] not in ("i2", "i4"):
        given = "bytes" if array.dtype.kind == "S" else array.dtype
        raise StreamdError(f"samples must be an array of floats, int16 or int32, not {given}")
    if array.ndim not in (1, 2) or (array.ndim == 2 and not 1 <= array.shape[1] <= MAX_CHANNELS):
        raise StreamdError(f"samples must have shape [n] or [n, channels], not {list(array.shape)}")
    if array.dtype.kind == "i":
        array = array * np.float32(2.0 ** (1 - 8 * array.itemsize))
    else:
        array = np.where(np.abs(array) <= np.float32(MAX_AMPLITUDE), array, 0)
    array = np.ascontiguousarray(array, np.float32)
    return array[:, None] if array.ndim == 1 else array


def to_mono(samples: ArrayLike) -> np.ndarray:
    """The mean of the channels of `to_float(samples)`, as [n].

    A channel that is in opposite phase to the first loud one is inverted, so that the two do not
    cancel. That is judged on these samples alone.
    """
    array = to_float(samples)
    if (channels := array.shape[1]) == 1:
        return array[:, 0]
    energy = np.einsum("nc,nc->c", array, array)
    first = np.argmax(energy >= energy.max() / 4)
    opposite = array[:, first] @ array < _OPPOSITE_PHASE * np.sqrt(energy[first]) * np.sqrt(energy)
    return array @ np.where(opposite, np.float32(-1 / channels), np.float32(1 / channels))


class Resampler:
    """A streaming resampler for float32. `last` flushes it."""

    def __init__(self, rate: float, to_rate: int, channels: int = 1) -> None:
        check_format(rate)
        self._stream = soxr.ResampleStream(rate, to_rate, channels) if rate != to_rate else None

    def __call__(self, samples: np.ndarray, last: bool = False) -> np.ndarray:
        return self._stream.resample_chunk(samples, last) if self._stream else samples
