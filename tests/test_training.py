"""The recipe's own stages, on a few real clips and a stand-in for Whisper's frames."""

import numpy as np
import pytest
import torch

from export import batches, distil, sounds, tape, teacher
from export.build import UNCALIBRATED
from export.calibrate import calibrate
from export.corpus import LABELS, read_clips
from export.network import Network
from export.to_onnx import Served
from export.trials import make_trials


@pytest.fixture(scope="module")
def clips(data):
    """For each class, two training speakers and then one validation speaker."""
    found = [c for c in read_clips(data, "train", "validation") if c.corpus == "accent_archive"]
    return [
        clip
        for label in LABELS
        for split, count in (("train", 2), ("validation", 1))
        for clip in [c for c in found if (c.accent, c.split) == (label, split)][:count]
    ]


@pytest.fixture(scope="module")
def material(data, clips):
    audio = tape.read_steps(clips)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sounds, "_SYNTHETIC_SOUNDS", 30)
        return batches.Material(tape.join(clips, audio, tape.label_speech(audio)), data)


@pytest.fixture(scope="module")
def targets(material):
    torch.manual_seed(0)
    accents = material.tape.accent
    frames = torch.randn(len(accents), 300) + 0.5 * torch.randn(len(LABELS), 300)[accents]
    return teacher.make_targets(material.tape, [frames])


def test_batches_never_hold_a_validation_speaker(material):
    drawing = batches.Batches(material, 16, [0])
    for batch in (drawing.draw() for _ in range(10)):
        assert not material.tape.validation[batch.source].any()
        assert np.isfinite(batch.frames).all()
        assert 0.3 < batch.speech.mean() < 0.9


def test_the_teachers_head_names_held_out_speakers(material, targets):
    held_out = [
        piece for piece in teacher.pieces(material.tape) if material.tape.validation[piece[0]]
    ]
    guesses = [targets.logits[piece].mean(0).argmax().item() for piece in held_out]
    assert guesses == [material.tape.accent[piece[0]] for piece in held_out]
    assert len(set(guesses)) == len(LABELS)


def test_training_goes_on_from_its_checkpoint(material, targets, tmp_path, monkeypatch):
    monkeypatch.setattr(distil, "_ROWS", 3)
    first, same, further = (
        distil.distil(material, targets, steps, tmp_path / "student.pt").state_dict()
        for steps in (2, 2, 3)
    )
    for name, weights in first.items():
        assert torch.equal(weights, same[name])
        assert not torch.equal(weights, further[name])
    assert torch.load(tmp_path / "student.pt")[0] == 3


def test_calibration_makes_an_untrained_network_unsure(clips):
    torch.manual_seed(0)
    network = Network(len(LABELS))
    network.speech_head.bias.data.fill_(10)
    network.lstm_head.bias.data[0] = 8
    spec = calibrate(UNCALIBRATED, Served(network), make_trials(clips[::3]))
    lead = 8 * spec.members[1].weight + spec.fusion.bias[0]
    assert abs(lead) / (1 + spec.fusion.doubt_s / 10) < 3
    assert spec.thresholds.decide == 0.9
