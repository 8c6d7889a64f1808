"""Build the `light` model from the corpus. Slow stages are kept, so a rerun goes on from them."""

import shutil
from collections.abc import Callable
from pathlib import Path
from string import Template
from typing import TypeVar

import msgspec
import numpy as np
import torch

from streamd.features.analyser import Analyser
from streamd.inference import spec as form

from . import teacher, to_onnx
from .batches import Material
from .calibrate import calibrate
from .corpus import LABELS, RATE, mu_law, read_clips
from .distil import distil
from .network import DELAY_STEPS, MEMBERS, STEP_FRAMES, Network
from .score import as_markdown, score
from .tape import Tape, join, label_speech, read_steps
from .trials import make_trials, telephone

_T = TypeVar("_T")

UNCALIBRATED = form.Spec(
    format_version=form.FORMAT_VERSION,
    name="light",
    labels=LABELS,
    features=form.Features(rate=8000, block_frames=to_onnx.BLOCK_FRAMES),
    network=form.NetworkFile(file="network.onnx", delay_frames=DELAY_STEPS * STEP_FRAMES),
    members=tuple(form.Member(name, 1 / len(MEMBERS)) for name in MEMBERS),
    fusion=form.Fusion(bias=(0.0,) * len(LABELS), doubt_s=1.0, fade_s=10.0),
    thresholds=form.Thresholds(
        speech_start=0.9,
        speech_continue=0.5,
        min_speech_s=2.0,
        decide=0.8,
        keep=0.55,
        unknown_after_s=8.0,
    ),
    licence="Non-commercial: trained partly on CC BY-NC and CC BY-NC-SA corpora. See README.md.",
)


def _kept(path: Path, make: Callable[[], _T]) -> _T:
    if not path.exists():
        partial = path.with_suffix(".partial")
        torch.save(make(), partial)
        partial.replace(path)
    return torch.load(path, mmap=True)


def prepare(data: Path, work: Path) -> tuple[Tape, teacher.Targets]:
    work.mkdir(parents=True, exist_ok=True)
    clips = read_clips(data, "train", "validation")
    tensors = _kept(work / "audio.pt", lambda: [torch.from_numpy(x) for x in read_steps(clips)])
    audio = [samples.numpy() for samples in tensors]
    speech = _kept(work / "speech.pt", lambda: torch.from_numpy(label_speech(audio)))
    tape = join(clips, audio, speech.numpy())

    def encoded(name: str) -> torch.Tensor:
        from .whisper import encode  # Importing transformers is slow.

        path = work / f"{name.partition('/')[2]}.pt"
        return _kept(path, lambda: encode(name, teacher.ENCODERS[name], [mu_law(x) for x in audio]))

    targets = _kept(
        work / "targets.pt",
        lambda: tuple(teacher.make_targets(tape, [encoded(name) for name in teacher.ENCODERS])),
    )
    return tape, teacher.Targets(*targets)


def write_folder(folder: Path, spec: form.Spec, network: bytes) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    (folder / spec.network.file).write_bytes(network)
    (folder / "model.json").write_bytes(msgspec.json.format(msgspec.json.encode(spec)) + b"\n")


def package(network: Network, data: Path, folder: Path) -> None:
    """Export, check and calibrate `network`, into `folder`."""
    served = to_onnx.Served(network)
    exported = to_onnx.export(served)
    trials = make_trials(read_clips(data, "validation"))
    calls = np.array([np.resize(telephone(trial.samples), 10 * RATE) for trial in trials[:8]])
    to_onnx.check(served, exported, Analyser(RATE).whole(calls))
    write_folder(folder, calibrate(UNCALIBRATED, served, trials), exported)


def build(data: Path, work: Path, out: Path, steps: int) -> None:
    tape, targets = prepare(data, work)
    network = distil(Material(tape, data), targets, steps, work / "student.pt")
    folder = work / "model"
    package(network, data, folder)
    card = Template(Path(__file__).with_name("card.md").read_text(encoding="utf-8"))
    figures = as_markdown(score(folder, data))
    (folder / "README.md").write_text(card.substitute(figures=figures), encoding="utf-8")
    shutil.copytree(folder, out, dirs_exist_ok=True)
