"""An expert as the teacher of the student's own audio."""

import numpy as np
import pytest
import torch

from export.augment.batches import Batches
from export.data.audio import STEP_SAMPLES
from export.nets.network import DELAY_STEPS
from export.recipes.common import graphs_of
from export.training import distil, tuned_teacher
from streamd.features.layout import LEVEL_DB
from streamd.inference.model import Model
from streamd.inference.sessions import open_session

WINDOW = tuned_teacher._WINDOW_STEPS


@pytest.fixture(scope="module")
def expert():
    return graphs_of(Model("open"))[1]


@pytest.fixture(scope="module")
def teacher(expert, dataset):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tuned_teacher, "_SAMPLED_ROWS", 8)
        return tuned_teacher.TunedTeacher(expert, dataset)


def test_its_logits_over_a_window_average_to_what_the_expert_says_of_it(teacher, expert, dataset):
    batch = Batches(dataset, 2, [0]).draw()
    speech = np.ones((2, 2 * WINDOW))
    speech[0, :WINDOW] = 0  # This window is not encoded, and the others keep their places.
    positions = np.tile(np.arange(2 * WINDOW), (2, 1))
    taught = teacher.teach(batch._replace(speech=speech, positions=positions))
    session = open_session(expert)
    for row, start in (0, WINDOW), (1, 0), (1, WINDOW):
        samples = batch.samples[row, start * STEP_SAMPLES : (start + WINDOW) * STEP_SAMPLES]
        logits, english = session.run(["logits", "english"], {"samples": samples})
        steps = slice(start, start + WINDOW)
        assert taught.logits[row, steps].mean(0).numpy() == pytest.approx(logits, abs=0.01)
        assert taught.english[row, steps].mean().item() == pytest.approx(english[0], abs=0.01)


def test_a_batch_without_speech_still_gets_targets(teacher, dataset):
    batch = Batches(dataset, 1, [0]).draw()
    taught = teacher.teach(batch._replace(speech=0 * batch.speech))
    assert taught.logits.shape[:2] == batch.source.shape and taught.logits.isfinite().all()


def test_a_position_holds_the_audio_of_its_frames(dataset):
    batch = Batches(dataset, 12, [0]).draw()
    steps = batch.samples[:, : 2 * WINDOW * STEP_SAMPLES].reshape(12, -1, STEP_SAMPLES)
    heard = np.take_along_axis(np.log(steps.var(2) + 1e-12), batch.positions, 1)
    levels = batch.frames[..., LEVEL_DB].reshape(*heard.shape, -1).mean(2)

    def likeness(lag):
        pairs = zip(heard[:, lag : lag + 100], levels[:, :100], strict=True)
        return np.nanmedian([np.corrcoef(*pair)[0, 1] for pair in pairs])

    assert max(range(12), key=likeness) == DELAY_STEPS


def test_each_run_of_batches_is_taught_once_and_learnt_in_order(teacher, dataset, monkeypatch):
    monkeypatch.setattr(distil, "_RUN_BATCHES", 2)
    monkeypatch.setattr(teacher, "repeats", 2)
    batches = distil._taught_batches(Batches(dataset, 1, [0]), teacher)
    first, second, again, second_again, third = (next(batches)[-1] for _ in range(5))
    assert again is first and second_again is second
    assert not any(torch.equal(third.logits, own.logits) for own in (first, second))
