"""The teacher, the training loops and their checkpoints, on the demo's three voices."""

import itertools

import pytest
import torch

from export.data.stages import Stages
from export.nets import expert, whisper
from export.nets.network import Network
from export.packaging.int8 import dequantise
from export.recipes.common import networks_of
from export.training import distil, loop, teacher, tune
from export.training.rounds import Round, averaging
from export.training.validation import Validation
from streamd.errors import StreamdError
from streamd.inference.model import Model


@pytest.fixture
def training(dataset):
    steps = len(dataset.corpus.speech)
    return dataset, teacher.Targets(torch.randn(steps, teacher.COMPONENTS), torch.randn(steps, 3))


class Improving:
    """A validation by which every checkpoint is better than the one before."""

    losses = itertools.count(0, -1)

    def loss(self, network):
        return next(self.losses)


def distilled(dataset, rounds):
    return distil.distil(dataset, rounds, Improving())


def test_tuning_brings_the_expert_nearer_its_teacher_and_keeps_its_first_layer(
    training, tmp_path, monkeypatch
):
    monkeypatch.setattr(loop, "_WARM_UP_STEPS", 1)
    monkeypatch.setattr(tune, "_SHAPES", [(3, 50)])
    monkeypatch.setattr(tune, "_READ_OUT_ROWS", 6)
    dataset, targets = training
    # This teacher tells the three voices apart.
    targets.components[:] = targets.components[:3][dataset.corpus.speaker]
    embedder = expert.Embedder(*whisper.load("openai/whisper-tiny", (2,)))
    before = [layer.up.weight.clone() for layer in embedder.layers]
    tune.tune(embedder, dataset, [Round(targets, 20, tmp_path / "tuned.pt")])
    assert [
        torch.equal(w, layer.up.weight) for w, layer in zip(before, embedder.layers, strict=True)
    ] == [True, False]
    samples, source = tune.Windows(dataset, [9]).draw(12)
    student = tune._Student(embedder, targets, samples, source)
    student.load_state_dict(torch.load(tmp_path / "tuned.pt")[1])
    errors = student(samples)[0] - targets.components[source]
    assert errors.square().mean() < 0.8 * targets.components.square().mean()


def test_distilling_moves_every_weight_and_goes_on_from_its_checkpoint(
    training, tmp_path, monkeypatch
):
    monkeypatch.setattr(distil, "_ROWS", 3)
    dataset, targets = training
    first, same, further = (
        distilled(dataset, [Round(targets, steps, tmp_path / "student.pt")]).state_dict()
        for steps in (2, 2, 3)
    )
    assert first.keys() == Network(3).state_dict().keys()
    for name, weights in first.items():
        assert torch.equal(weights, same[name])
        assert not torch.equal(weights, further[name])
    assert torch.load(tmp_path / "student.pt")[0] == 3


def test_a_second_round_starts_from_the_first_and_leaves_its_checkpoint_alone(
    training, tmp_path, monkeypatch
):
    monkeypatch.setattr(distil, "_ROWS", 3)
    dataset, targets = training
    rounds = [Round(targets, 1, tmp_path / "1.pt"), Round(targets, 1, tmp_path / "2.pt", late=True)]
    distilled(dataset, rounds[:1])
    saved = torch.load(tmp_path / "1.best.pt")
    marked = saved[1]["network.mix.up.weight"].fill_(0.5)
    torch.save(saved, tmp_path / "1.best.pt")
    kept = (tmp_path / "1.pt").read_bytes()
    assert 0 < (distilled(dataset, rounds).mix.up.weight - marked).abs().max() < 0.01
    assert (tmp_path / "1.pt").read_bytes() == kept


def test_only_a_share_of_a_late_rounds_change_is_kept():
    student = torch.nn.Linear(1, 1)
    rounds = [Round(None, 2, None), Round(None, 10, None, late=True)]
    for own in averaging(student, rounds, 0.25):
        student.weight.data.fill_(own.steps)
    assert student.weight.item() == 4


def test_a_late_teachers_components_are_rotated_to_match_the_first_ones(training, tmp_path):
    teachers = [{"openai/whisper-tiny": (layer,)} for layer in (2, 3)]
    taught = teacher.teacher_targets(training[0], teachers, Stages(tmp_path))
    first, late = (targets.components.flatten().float() for targets in taught)
    assert 0.7 < torch.cosine_similarity(first, late, 0) < 0.99


def test_a_late_teacher_that_cannot_load_is_refused_before_the_first_runs(training, tmp_path):
    teachers = [{"openai/whisper-tiny": (layer,)} for layer in (2, 9)]
    with pytest.raises(StreamdError, match="its layers are 1 to 4"):
        teacher.teacher_targets(training[0], teachers, Stages(tmp_path))
    assert not list(tmp_path.glob("frames-*"))


def test_the_checkpoint_with_the_least_validation_loss_is_kept(training, tmp_path, monkeypatch):
    monkeypatch.setattr(distil, "_ROWS", 2)
    monkeypatch.setattr(distil, "_CHOSEN_FROM", 0.5)
    monkeypatch.setattr(loop, "_CHECKPOINT_STEPS", 1)
    (dataset, targets), losses, seen = training, [0, 3, 2, 4], []

    class Scripted:
        def loss(self, network):
            seen.append(network.mix.up.weight.clone())
            return losses[len(seen) - 1]

    network = distil.distil(dataset, [Round(targets, 4, tmp_path / "s.pt")], Scripted())
    assert [torch.equal(network.mix.up.weight, w) for w in seen] == [False, False, True, False]


def test_a_started_student_keeps_the_layers_and_fits_its_heads_to_the_teacher(
    training, monkeypatch
):
    monkeypatch.setattr(distil, "_READ_OUT_ROWS", 48)
    dataset, targets = training
    targets.logits[:] = 4 * torch.eye(3)[dataset.corpus.accent]
    start, student = dequantise(networks_of(Model("light")).network), distil.Student(3, False)
    validation = Validation(dataset.corpus.clips, dataset.corpus.labels, {})
    before = validation.loss(student.network)
    student.start_from(start, dataset, targets)
    assert torch.equal(student.network.lstm.weight_hh_l0, start.lstm.weight_hh_l0)
    assert validation.loss(student.network) < before / 4
