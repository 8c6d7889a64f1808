"""Figures on real recordings."""

import numpy as np
import pytest
from support import ROOT

from benchmarks.tracks import formant_errors, over_telephone, pitch_errors
from export import score
from export.corpus import RATE, read_clips
from export.trials import make_trials, telephone
from streamd.features import extract
from streamd.inference.model import Model


@pytest.mark.parametrize("tracker", [extract, over_telephone])
def test_pitch_follows_the_laryngograph(data, tracker):
    gross, voicing = pitch_errors(data / "pitch", tracker)
    assert gross <= 1.0
    assert voicing <= 5.5


@pytest.mark.parametrize("tracker", [extract, over_telephone])
def test_formants_follow_the_measured_vowels(data, tracker):
    assert (formant_errors(data / "formants", tracker) <= [15, 30, 50]).all()


def test_balanced_accuracy_is_the_mean_recall():
    truth, guesses = np.array(list("aaab")), np.array(list("aabb"))
    assert score.balanced_accuracy(truth, guesses, "ab") == pytest.approx((2 / 3 + 1) / 2)


def test_no_speaker_is_in_two_splits(data):
    splits = [
        {clip.speaker for clip in read_clips(data, s)} for s in ("train", "validation", "test")
    ]
    assert all(splits)
    assert sum(map(len, splits)) == len(set().union(*splits))


def test_the_shipped_model_scores_what_its_card_says_on_unheard_speakers(data):
    trials = make_trials(read_clips(data, "test"))
    streams = score.listen(Model("light"), [telephone(trial.samples) for trial in trials], RATE)
    found = score.balanced_accuracy(np.array([t.accent for t in trials]), score.top_labels(streams))
    stated = (ROOT / "models/light/README.md").read_text().split("speakers | **")[1][:5]
    assert found >= 0.68
    assert found == pytest.approx(float(stated), abs=0.01)


def test_recorded_noise_and_music_get_no_decision(data):
    noises = [telephone(np.resize(x, 30 * 16000)) for x in score.voiceless_noises(data, "test")]
    streams = score.listen(Model("light"), noises, RATE)
    assert len(streams) > 30
    assert not [event for own in streams for event in own if event.accent]
    assert sum(own[-1].speech_s for own in streams) < 0.002 * 30 * len(streams)
