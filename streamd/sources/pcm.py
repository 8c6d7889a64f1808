"""Raw PCM, and standard input as a source of it."""

import io
import os

import numpy as np
import soundfile

from ..errors import StreamdError
from ..samples import check_format
from .source import Source

# Each encoding's bytes per sample, and libsndfile's name for it.
_ENCODINGS = {
    "s16le": (2, "PCM_16"),
    "f32le": (4, "FLOAT"),
    "mulaw": (1, "ULAW"),
    "alaw": (1, "ALAW"),
}
_READ_BYTES = 1 << 16


class PcmDecoder:
    """Bytes to samples. A frame that is split between two calls comes out of the second."""

    def __init__(self, rate: int, encoding: str, channels: int) -> None:
        check_format(rate, channels)
        sample_bytes, subtype = _ENCODINGS[encoding]
        self._frame_bytes = sample_bytes * channels
        self._format = {"samplerate": rate, "channels": channels, "subtype": subtype}
        self._rest = b""

    def __call__(self, data: bytes) -> np.ndarray:
        data = self._rest + data
        whole = len(data) - len(data) % self._frame_bytes
        self._rest = data[whole:]
        raw = io.BytesIO(data[:whole])
        return soundfile.read(raw, dtype="float32", format="RAW", endian="LITTLE", **self._format)[
            0
        ]


class StandardInput(Source):
    """Heard as fast as it comes: a pipe slows a faster writer, so nothing is dropped."""

    stream = "stdin"
    fileno = 0

    def __init__(self, rate: int, encoding: str, channels: int) -> None:
        self.rate = rate
        self._decode = PcmDecoder(rate, encoding, channels)

    def read(self) -> np.ndarray | None:
        try:
            data = os.read(0, _READ_BYTES)
        except OSError as error:
            raise StreamdError(f"cannot read standard input: {error.strerror}") from error
        return self._decode(data) if data else None
