"""`streamd train`: from a labelled corpus to a calibrated, measured model folder."""

import logging
import shutil
import tempfile
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

import numpy as np
import torch

from streamd.errors import StreamdError
from streamd.features.analyser import Analyser
from streamd.inference.model import Model
from streamd.inference.spec import Spec

from . import adapt, expert, heard, selection, to_onnx
from .audio import RATE, check_readable, read_audio
from .batches import Batches, Material
from .calibrate import Heard, calibrate, hear
from .card import write_card
from .distil import distil
from .evaluate import measure
from .expert_head import Examples
from .folder import CARD, WINDOW_SAMPLES, replaced_graphs, uncalibrated, write_folder
from .int8 import quantise
from .job import Job
from .manifest import Clip, is_common_voice, read_corpus, read_sounds
from .network import Network
from .stages import Stages, describe
from .tape import record
from .teacher import teach
from .trials import make_trials, telephone

_TEST_ONE_IN, _VALIDATION_ONE_IN = 5, 8
_SCALING_ROWS = 128  # The augmented stretches that set the 8-bit scales.
_Trained = tuple[Network, bytes, list[Heard]]  # With the expert's file, or nothing.
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Data:
    labels: tuple[str, ...]
    fitted: list[Clip]  # The `train` and `validation` clips.
    test: list[Clip]
    test_was_given: bool
    noises: list[Clip]
    rooms: list[Clip]


def _select(job: Job) -> _Data:
    clips = selection.of_accents(read_corpus(job.source), job.accents)
    offered = selection.labels_of(clips)
    # Testing makes no weights, so it may use any licence.
    test = [clip for clip in clips if clip.split == "test"]
    rest = [replace(c, split=c.split or "train") for c in clips if c.split != "test"]
    if not (rest := selection.licensed(rest, job.licences)) and job.licences:
        found = sorted({selection.licence_name(clip.licence) or "none" for clip in clips})
        raise StreamdError(f"no clip to train on has such a licence; they have {', '.join(found)}")
    strict = not job.licences and (bool(job.accents) or not is_common_voice(job.source))
    clips = selection.trainable(rest + test, offered, strict)
    clips = selection.hold_out(clips, "test", _TEST_ONE_IN, job.train_only)
    if job.recipe == "distil":
        clips = selection.hold_out(clips, "validation", _VALIDATION_ONE_IN, job.train_only)
    noises, rooms = (
        selection.licensed(read_sounds(source, "train"), job.licences)
        for source in (job.noise, job.rooms)
    )
    fitted = [clip for clip in clips if clip.split != "test"]
    if job.recipe == "adapt":
        fitted = adapt.enough_speakers(fitted)
    held_out = [clip for clip in clips if clip.split == "test" and clip.accent]
    return _Data(selection.labels_of(clips), fitted, held_out, bool(test), noises, rooms)


def _licence(job: Job, data: _Data, base: Model | None) -> str:
    clips = data.fitted + data.noises + data.rooms
    names = sorted({selection.licence_name(clip.licence) or "unstated terms" for clip in clips})
    terms = f"Trained on data under {', '.join(names)}."
    if any("NC" in name.split("-") for name in names):
        terms = f"Non-commercial. {terms}"
    if job.expert:
        terms += f' Its expert is cut from "{job.expert[0]}", whose licence holds too.'
    return f'{terms} Adapted from "{base.spec.name}": {base.spec.licence}' if base else terms


def _material(
    clips: list[Clip], limits_s: dict[str, float], data: _Data, stages: Stages
) -> tuple[Material, Stages]:
    stages = stages.given(describe(clips), limits_s)
    tape = record(clips, data.labels, stages, limits_s)
    noises, rooms = ([read_audio(c.path) for c in part] for part in (data.noises, data.rooms))
    return Material(tape, noises, rooms), stages


def _cut_expert(name: str, layers: tuple[int, ...], clips: list[Clip]) -> bytes:
    from .whisper import load  # Importing transformers is slow.

    speech = np.resize(telephone(next(make_trials(clips)).samples), WINDOW_SAMPLES)
    return expert.export(expert.Embedder(*load(name, layers)), speech)


def _distil(job: Job, data: _Data, spec: Spec, stages: Stages) -> _Trained:
    clips = [clip for clip in data.fitted if clip.split == "train"]
    headless = _cut_expert(*job.expert, clips) if job.expert else b""
    material, stages = _material(clips, {}, data, stages)
    targets = teach(material.tape, job.encoders, stages)
    checkpoint = stages.given(job.encoders, job.steps, describe(data.noises + data.rooms)).path(
        "student"
    )
    network = distil(material, targets, job.steps, checkpoint)
    network = quantise(
        network, torch.from_numpy(Batches(material, _SCALING_ROWS, [0]).draw().frames)
    )
    trials = make_trials([clip for clip in data.fitted if clip.split == "validation"])
    stages = stages.given(describe(data.noises + data.rooms))
    heavy = headless and Examples(headless, material, stages).fitted()
    return network, heavy, hear(network, heavy, trials, spec)


def _adapt(base: Model, data: _Data, spec: Spec, stages: Stages) -> _Trained:
    exported = (base.folder / base.spec.network.file).read_bytes()
    heavy = (base.folder / base.spec.expert.file).read_bytes() if base.spec.expert else b""
    try:
        network = to_onnx.restore(exported, len(base.spec.labels))
    except ValueError as error:
        raise StreamdError(f'cannot adapt model "{base.spec.name}": {error}') from error
    material, stages = _material(data.fitted, adapt.enough_seconds(data.fitted), data, stages)
    stages = stages.given(exported, describe(data.noises + data.rooms))
    return adapt.adapt(network, heavy, material, data.fitted, spec, stages)


def _export(network: Network, clips: list[Clip]) -> bytes:
    served = to_onnx.Served(network)
    exported = to_onnx.export(served)
    calls = [np.resize(telephone(t.samples), 10 * RATE) for t in islice(make_trials(clips), 8)]
    to_onnx.check(served, exported, Analyser(RATE).whole(np.array(calls)))
    return exported


def train(job: Job) -> None:
    replaced_graphs(job.out)
    about = job.about.read_text(encoding="utf-8-sig", errors="replace") if job.about else ""
    base = Model(job.base) if job.recipe == "adapt" else None
    data = _select(job)
    sounds = read_sounds(job.noise, "test"), read_sounds(job.rooms, "test")
    for clips in data.fitted + data.test, data.noises, data.rooms, *sounds:
        check_readable(sorted(clips, key=lambda clip: clip.row))
    work = job.work or job.out / ".training"
    work.mkdir(parents=True, exist_ok=True)

    has_expert = bool(base.spec.expert if base else job.expert)
    spec = uncalibrated(job.name, data.labels, _licence(job, data, base), has_expert)
    stages = Stages(work)
    network, heavy, held_out = (
        _adapt(base, data, spec, stages) if base else _distil(job, data, spec, stages)
    )
    spec, exported = calibrate(spec, held_out), _export(network, data.fitted)
    with tempfile.TemporaryDirectory(dir=work) as folder:
        write_folder(Path(folder), spec, exported, {}, heavy)
        figures = measure(Model(folder), data.test, *sounds) if data.test else None
    card = write_card(job, spec, data.fitted, figures, about)
    # Where the manifest has no test rows of its own, `evaluate` needs telling which were heard.
    speakers = "" if data.test_was_given else heard.record(data.fitted)
    write_folder(job.out, spec, exported, {CARD: card, heard.FILE: speakers}, heavy)
    if not job.work:
        shutil.rmtree(work)
    _log.info('wrote "%s"; %s', job.out, figures.headline() if figures else "it is untested")
