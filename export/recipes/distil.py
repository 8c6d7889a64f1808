"""The long recipe: a network distilled from Whisper, a speaker encoder, and perhaps an expert."""

import torch

from streamd.errors import StreamdError
from streamd.inference.model import Model
from streamd.inference.spec import Spec

from ..augment.batches import Batches
from ..augment.dataset import Dataset
from ..data.splits import Data
from ..data.stages import Stages
from ..job import Job
from ..nets.expert import Embedder
from ..nets.speaker import SpeakerEncoder
from ..packaging.expert_graph import export_embedder, with_heads
from ..packaging.folder import with_members
from ..packaging.int8 import dequantise, quantise
from ..packaging.to_onnx import Served
from ..training import class_statistics
from ..training.distil import distil
from ..training.embeddings import EXPERT, Embeddings, expert_embeddings, network_embeddings
from ..training.heads import accent_head, decay_of, english_head
from ..training.rounds import Round
from ..training.speaker import train_speaker_encoder
from ..training.teacher import Targets, teacher_targets
from ..training.tune import Windows, tune
from ..training.tuned_teacher import TunedTeacher
from ..training.validation import Validation
from .common import Trained, export_checked, graphs_of, load_dataset, networks_of

_SCALING_ROWS = 128  # The augmented stretches that set the 8-bit scales.


def _embedder(name: str, layers: tuple[int, ...]) -> Embedder:
    from ..nets.whisper import load  # Importing transformers is slow.

    return Embedder(*load(name, layers))


def _rounds(
    job: Job, targets: list[Targets], name: str, steps: int, late_steps: int, stages: Stages
) -> list[Round[Targets]]:
    first, *late = targets
    stages = stages.given(job.encoders, steps)
    checkpoint = stages.given(job.late_encoders, late_steps).path(name)
    second = [Round(own, late_steps, checkpoint, late=True) for own in late]
    return [Round(first, steps, stages.path(name)), *second]


def _given_speaker_encoder(name: str) -> SpeakerEncoder:
    if not (encoder := networks_of(Model(name)).speaker):
        raise StreamdError(f'--speakers-from: model "{name}" has no speaker encoder')
    return encoder


def train_speakers(job: Job, dataset: Dataset, stages: Stages) -> SpeakerEncoder:
    checkpoint = stages.given(job.speaker_steps, job.train_only).path("speaker")
    return train_speaker_encoder(dataset, job.train_only, job.speaker_steps, checkpoint)


def _make_expert(
    job: Job,
    embedder: Embedder,
    dataset: Dataset,
    targets: list[Targets],
    stages: Stages,
) -> tuple[bytes, Embeddings]:
    """Its ONNX file, and what its heads were fitted on. `stages` must be given what identifies
    the embedder."""
    if steps := job.expert_steps:
        tune(embedder, dataset, _rounds(job, targets, "tuned", steps, steps, stages))
    windows, _ = Windows(dataset, [0]).draw(1)
    headless = export_embedder(embedder, windows[0].numpy())
    found = expert_embeddings(headless, dataset, stages)
    heads = {"logits": accent_head(dataset, *found, decay_of(EXPERT))}
    heads |= {"english": english_head(dataset, *found)} if dataset.has_foreign else {}
    return with_heads(headless, heads), found


def fit(job: Job, data: Data, spec: Spec, stages: Stages) -> Trained:
    # Whatever is named by an option is loaded first, so that a wrong name is refused at once.
    whispers = dict.fromkeys(filter(None, (job.expert, job.tuned_teacher)))
    embedders = {whisper: _embedder(*whisper) for whisper in whispers}
    start = Model(job.init) if job.init else None
    start_network = dequantise(networks_of(start).network) if start else None
    speaker = _given_speaker_encoder(job.speakers_from) if job.speakers_from else None

    dataset, stages = load_dataset(job, data, data.of("train"), {}, stages)
    teachers = [encoders for encoders in (job.encoders, job.late_encoders) if encoders]
    targets = teacher_targets(dataset, teachers, stages)
    own = stages.given(start and graphs_of(start)[0])
    rounds = _rounds(job, targets, "student", job.steps, job.late_steps, own)
    validation = Validation(data.of("validation"), data.labels, job.weights)
    network = distil(dataset, rounds, validation, start_network)
    experts = {
        whisper: _make_expert(job, embedder, dataset, targets, stages.given(whisper))
        for whisper, embedder in embedders.items()
    }
    if job.tuned_teacher:
        graph, _ = experts[job.tuned_teacher]
        own = own.given(rounds[-1].checkpoint.name, job.tuned_teacher, job.expert_steps)
        checkpoint = own.given(job.tuned_steps).path("student")
        last = Round(TunedTeacher(graph, dataset), job.tuned_steps, checkpoint)
        network = distil(dataset, [last], validation, network)
    frames = torch.from_numpy(Batches(dataset, _SCALING_ROWS, [0]).draw().frames)
    if not speaker and job.speaker_steps:
        speaker = quantise(train_speakers(job, dataset, stages), frames)
    exported = export_checked(Served(quantise(network, frames), speaker), data.fitted)
    embeddings, expert = network_embeddings(network, dataset, stages.given(exported)), b""

    if job.expert:
        expert, embeddings[EXPERT] = experts[job.expert]
    statistics = {m: class_statistics.summarise(dataset.corpus, e) for m, e in embeddings.items()}
    spec = with_members(spec, bool(expert), dataset.has_foreign, bool(speaker))
    return Trained(spec, exported, expert, class_statistics.encode(statistics))
