"""The training corpus: manifest rows, speaker splits, and audio in the telephone band."""

import csv
import io
import zlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import soundfile
import soxr

RATE = 8000
STEP_SAMPLES = 320  # The network and the teacher's targets both run at 25 steps a second.
OTHER = "other"
LABELS = (
    "north_american",
    "british_irish",
    "australian_nz",
    "south_asian",
    "east_asian",
    "spanish_portuguese",
    "arabic",
    "other_european",
)
# These corpora have no true speaker ids, so holding out one of their "speakers" proves nothing.
_ANONYMOUS_CORPORA = ("common_voice_2017", "common_voice_unlabelled")
_FOLDS = 8


@dataclass(frozen=True)
class Clip:
    path: Path
    speaker: str
    accent: str  # One of LABELS, OTHER, or empty if unlabelled.
    corpus: str
    split: str  # "train", "validation" or "test".


def manifest_rows(folder: Path) -> list[dict[str, str]]:
    with open(folder / "manifest.csv", newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def read_clips(data: Path, *splits: str) -> list[Clip]:
    """The English clips of `splits`. One labelled `train` speaker in eight is `validation`."""
    clips = []
    for row in manifest_rows(data / "english"):
        split = row["split"]
        identified = row["accent"] and row["corpus"] not in _ANONYMOUS_CORPORA
        if split == "train" and identified and zlib.crc32(row["speaker"].encode()) % _FOLDS == 0:
            split = "validation"
        if split in splits:
            path = data / "english" / row["path"]
            clips.append(Clip(path, row["speaker"], row["accent"], row["corpus"], split))
    return clips


def read_audio(path: Path, rate: int = RATE) -> np.ndarray:
    samples, source_rate = soundfile.read(path, dtype="float32")
    return soxr.resample(samples, source_rate, rate)


def mu_law(samples: np.ndarray) -> np.ndarray:
    """`samples` after a round trip through G.711 mu-law."""
    encoded = io.BytesIO()
    soundfile.write(encoded, np.clip(samples, -1, 1), RATE, format="WAV", subtype="ULAW")
    encoded.seek(0)
    return soundfile.read(encoded, dtype="float32")[0]
