"""The studies' features and recipes."""

import csv
import json

import numpy as np
import pytest
import scipy.ndimage
import scipy.stats
import soundfile
import torch
from support import CLIP, assert_refused, pcm, read, rows, streamd, write_manifest

from export.augment import dataset, sounds
from export.studies import gate, networks
from streamd import Classifier
from streamd.cli.train import train
from streamd.features import extract, statistics
from streamd.features.analyser import Analyser
from streamd.features.layout import F1_HZ, ZERO_CROSSINGS


def test_the_39_statistics_are_scipys_and_the_command_prints_them(tmp_path):
    # Two Opus decoders differ a little, so the command gets the very samples.
    soundfile.write(path := tmp_path / "clip.wav", read(CLIP), 16000, "FLOAT")
    columns = extract(read(CLIP), 16000)
    voiced, expected = columns["f0_hz"] > 0, []
    f1_hz = columns["f1_hz"][voiced]
    for contour in columns["f0_hz"][voiced], f1_hz[f1_hz > 0], columns["energy_db"]:
        x = scipy.ndimage.median_filter(contour.astype(float), 5, mode="nearest")
        x = scipy.ndimage.convolve1d(x, [0.25, 0.5, 0.25], mode="nearest")
        about, steps = scipy.stats.describe(x, ddof=0), abs(x[1:] - x[:-1])
        expected += [max(x), min(x), about.mean, max(x) - min(x), about.variance**0.5]
        expected += [about.skewness, about.kurtosis, steps.mean(), max(steps) - min(steps)]
    expected += [columns[f"mfcc_{i}"].mean() for i in range(1, 13)]
    assert list(statistics(columns).values()) == pytest.approx(expected, abs=1e-4)
    (printed,) = csv.DictReader(streamd("features", "--statistics", path).stdout.splitlines())
    assert len(printed) == 39
    assert {k: float(v) for k, v in printed.items()} == pytest.approx(
        statistics(columns), 1e-3, 0.01
    )


@pytest.mark.parametrize("length", [0, 1, 400, 16000])
def test_the_statistics_of_silence_are_finite(length):
    assert np.isfinite(list(statistics(extract(np.zeros(length), 16000)).values())).all()


@pytest.mark.parametrize(
    ("hz", "gain", "voiced"),
    [(200, 1, True), (840, 1, True), (1000, 1, False), (200, 0.003, False)],
)
def test_the_voicing_rule_takes_loud_frames_with_up_to_45_crossings(hz, gain, voiced):
    tone = 0.5 * np.sin(2 * np.pi * hz * np.arange(8000) / 8000 + 0.1)
    frames = Analyser(8000).whole(np.r_[tone, gain * tone][None])[0, 110:190]
    assert frames[:, ZERO_CROSSINGS] == pytest.approx(2 * hz * 0.025, abs=1)
    assert networks.voiced(torch.from_numpy(frames)).tolist() == [voiced] * 80


def test_the_formant_network_takes_no_frame_with_a_missing_formant():
    frames = torch.from_numpy(Analyser(8000).whole(read(CLIP, 8000)[None])[0])
    assert (frames[networks.voiced(frames), F1_HZ + 2] == 0).any()
    sequence = networks.FormantRnn(2).sequence(frames)
    assert len(sequence) > 100 and (sequence > 0).all()


def test_the_networks_have_the_studys_sizes():
    def weights(network):
        return sum(parameter.numel() for parameter in network.parameters())

    assert weights(networks.MfccRnn(2)) == 4 * 350 * (13 + 350 + 2) + 351 * 2
    dense = 401 * 1024 + 2 * 1025 * 1024 + 1025 * 2048 + 2049 * 2
    assert weights(networks.FormantRnn(2)) == 2 * 4 * 200 * (3 + 200 + 2) + dense
    assert networks.SpecCnn(2).sequence(torch.randn(16000)).shape == (66, 201)


@pytest.fixture(scope="module")
def corpus(data, tmp_path_factory):
    """Men against women, which any of the methods can learn from a few speakers."""
    wanted = "train", "accent_archive", "north_american"
    listed = [r for r in rows(data / "english") if (r["split"], r["corpus"], r["accent"]) == wanted]
    return write_manifest(
        tmp_path_factory.mktemp("sexes"),
        [
            {"path": data / "english" / r["path"], "accent": sex, "speaker": r["speaker"]}
            | {"split": "train" if i < 12 else "validation" if i < 16 else "test"}
            for sex in ("female", "male")
            for i, r in enumerate([r for r in listed if r["sex"] == sex][:31])
        ],
    )


@pytest.mark.parametrize(
    ("flags", "members"),
    [
        ("mfcc-rnn --epochs 3", ["mfcc-rnn"]),
        ("formant-rnn --epochs 12", ["formant-rnn"]),
        ("spec-cnn --epochs 4", ["spec-cnn"]),
        ("svm --group mfcc --group f0", ["svm"]),
        ("voting --outputs soft --group f0 --group f1", ["f0", "f1"]),
        ("templates", ["f0", "f1", "energy", "mfcc"]),
    ],
)
def test_a_recipe_learns_and_is_served_live(corpus, watched, monkeypatch, tmp_path, flags, members):
    monkeypatch.setattr(sounds, "_SYNTHETIC_SOUNDS", 60)
    monkeypatch.setattr(dataset, "_CHANNELS", 50)
    monkeypatch.setattr(gate, "_STEPS", 250)
    monkeypatch.setattr("export.evaluation.evaluate.conditions", lambda *_: {})
    places = [str(corpus), "--out", str(out := tmp_path / "m"), "--work", str(corpus.parent)]
    train.main([*places, "--recipe", *flags.split()], standalone_mode=False)

    spec, card = json.loads((out / "model.json").read_text()), (out / "README.md").read_text()
    assert [member["output"] for member in spec["expert"]["members"]] == members
    assert float(card.partition("Balanced accuracy is ")[2][:5]) >= 0.7  # Of 30 speakers.
    assert ("Entropy" in card) == (len(members) > 1)
    running, listener = watched("--input", "-", "--model", out)
    running.feed(pcm(np.r_[np.zeros(48000), read(CLIP)]), last=True)
    end, expected = listener.until("end/"), Classifier(out).classify(CLIP)
    assert listener.under("posterior/")[0]["audio_s"] > 3 and end["speech_s"] > 5
    assert end["posterior"] == pytest.approx(expected.posterior, abs=0.1)
    if spec["fusion"].get("rule"):
        assert streamd("explain", CLIP, "--model", out, "--out", tmp_path / "a.png").returncode == 0


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--recipe svm --epochs 2", "--epochs belongs"),
        ("--recipe templates --fusion voting", "--fusion belongs"),
        ("--outputs soft", "--outputs belongs"),
    ],
)
def test_an_option_of_another_recipe_is_refused(flags, cause):
    assert_refused(streamd("train", "m.csv", "--out", "m", *flags.split()), cause)
