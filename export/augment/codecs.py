"""Round trips through the codecs of real telephone lines."""

import io
from functools import partial
from typing import Any

import av
import numpy as np
import soundfile
import soxr

from ..data.audio import RATE


def _through_libsndfile(subtype: str, samples: np.ndarray) -> np.ndarray:
    soundfile.write(file := io.BytesIO(), samples, RATE, subtype, format="WAV")
    file.seek(0)
    with soundfile.SoundFile(file) as encoded:
        return encoded.read(len(samples), "float32")


def _through_ffmpeg(
    name: str, rate: int, options: dict[str, Any], samples: np.ndarray
) -> np.ndarray:
    encoder, decoder = (av.AudioCodecContext.create(name, mode) for mode in ("w", "r"))
    assert isinstance(encoder, av.AudioCodecContext) and isinstance(decoder, av.AudioCodecContext)
    for codec in encoder, decoder:
        codec.sample_rate, codec.layout = rate, "mono"
    encoder.format, encoder.options = "s16", options
    pcm = soxr.resample((samples * 32767).astype(np.int16), RATE, rate)
    frame = av.AudioFrame.from_ndarray(pcm[None], "s16", "mono")
    frame.sample_rate = rate
    frames = [
        f for packet in encoder.encode(frame) + encoder.encode() for f in decoder.decode(packet)
    ]
    decoded = np.concatenate([frame.to_ndarray()[0] for frame in frames]).astype(np.float32)
    return soxr.resample(decoded / 32768, frames[0].sample_rate, RATE)


CODECS = {
    "GSM": partial(_through_libsndfile, "GSM610"),
    "G.726": partial(_through_libsndfile, "G721_32"),
    "G.722": partial(_through_ffmpeg, "g722", 16000, {}),
    # A CELP codec, as AMR is. PyAV cannot encode AMR, and training with it is no better.
    "G.723.1": partial(_through_ffmpeg, "g723_1", RATE, {"b": "6300"}),
    "Opus": partial(
        _through_ffmpeg,
        "libopus",
        RATE,
        {"b": "8000", "application": "voip", "compression_level": "0"},
    ),
}


def through_codec(name: str, samples: np.ndarray) -> np.ndarray:
    """As many samples as were given, at the same level."""
    gain = 0.5 / (np.abs(samples).max() + 1e-9)
    decoded = CODECS[name](samples * gain)[: len(samples)]
    return np.pad(decoded, (0, len(samples) - len(decoded))) / gain
