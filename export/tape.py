"""All the training speech end to end, with what is known about each 40 ms step of it."""

from dataclasses import dataclass

import numpy as np
import soxr
import torch
from tqdm import tqdm

from .corpus import LABELS, OTHER, RATE, STEP_SAMPLES, Clip, read_audio

UNLABELLED = -1
OUTSIDE = len(LABELS)  # An accent outside all the classes.
_VAD_RATE, _VAD_FRAME_SAMPLES = 16000, 512


@dataclass(frozen=True)
class Tape:
    """Every array but `samples` has one entry per step."""

    samples: np.ndarray
    speech: np.ndarray  # Probability, model-labelled by Silero VAD.
    speaker: np.ndarray
    accent: np.ndarray  # An index into LABELS, OUTSIDE or UNLABELLED.
    validation: np.ndarray


def read_steps(clips: list[Clip]) -> list[np.ndarray]:
    """Each clip's samples, cut to a whole number of steps."""
    audio = (read_audio(clip.path) for clip in tqdm(clips, desc="reading", mininterval=10))
    return [samples[: len(samples) // STEP_SAMPLES * STEP_SAMPLES] for samples in audio]


def label_speech(audio: list[np.ndarray]) -> np.ndarray:
    threads = torch.get_num_threads()
    import silero_vad

    torch.set_num_threads(threads)  # Importing Silero sets it to one, for the whole process.
    vad = silero_vad.load_silero_vad(sequence=True)
    labels = []
    for samples in tqdm(audio, desc="finding speech", mininterval=10):
        found = vad.audio_forward(soxr.resample(samples, RATE, _VAD_RATE))
        found_s = (np.arange(len(found)) + 0.5) * _VAD_FRAME_SAMPLES / _VAD_RATE
        steps_s = (np.arange(len(samples) // STEP_SAMPLES) + 0.5) * STEP_SAMPLES / RATE
        labels.append(np.interp(steps_s, found_s, found))
    return np.concatenate(labels, dtype=np.float32)


def join(clips: list[Clip], audio: list[np.ndarray], speech: np.ndarray) -> Tape:
    steps = [len(samples) // STEP_SAMPLES for samples in audio]
    classes = {name: i for i, name in enumerate(LABELS)} | {OTHER: OUTSIDE, "": UNLABELLED}
    _, speakers = np.unique([clip.speaker for clip in clips], return_inverse=True)
    return Tape(
        samples=np.concatenate(audio),
        speech=speech,
        speaker=np.repeat(speakers, steps),
        accent=np.repeat([classes[clip.accent] for clip in clips], steps),
        validation=np.repeat([clip.split == "validation" for clip in clips], steps),
    )
