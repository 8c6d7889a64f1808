import json
import subprocess
import sys

import matplotlib.image
import numpy as np
import soundfile
from support import CLIP, assert_refused, read, streamd

from benchmarks.saliency import RATE, falls
from benchmarks.timing import speech


def test_cutting_out_the_named_stretches_moves_the_verdict_more_than_cutting_others(data):
    rng = np.random.default_rng(0)
    clips = speech(data, 5, RATE)[:, : 10 * RATE]
    named, random = np.array([falls("light", samples, rng) for samples in clips]).T
    assert named.mean() > 2 * abs(random.mean()) and np.sum(named > random) >= 4


def test_it_draws_and_lists_speech_without_torch_and_a_name_stays_text(classifier, tmp_path):
    soundfile.write(path := tmp_path / "$\\x^^$ 声.wav", np.r_[np.zeros(48000), read(CLIP)], 16000)
    script = "import sys; sys.modules['torch'] = None; import streamd.cli; streamd.cli.main()"
    command = [sys.executable, "-c", script, "explain", path, "--out", tmp_path / "a.png", "--json"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    found, expected = json.loads(result.stdout), classifier.classify(path)
    assert found["route"] == expected.accent
    assert abs(found["probability"] - expected.posterior[expected.accent]) < 0.02
    assert len(found["stretches"]) == 5
    assert all(stretch["end_s"] > 3 for stretch in found["stretches"])
    vowels = [stretch for stretch in found["stretches"] if stretch["f0_hz"]]
    assert vowels and all(150 < v["f0_hz"] < 350 and v["f1_hz"] < v["f2_hz"] for v in vowels)
    assert matplotlib.image.imread(tmp_path / "a.png").std() > 0.1


def test_silence_and_a_picture_that_would_overwrite_the_audio_are_refused(tmp_path):
    soundfile.write(path := tmp_path / "a.wav", np.zeros(16000), 16000)
    assert_refused(streamd("explain", path, "--out", tmp_path / "a.png"), "a.wav", "no speech")
    assert_refused(streamd("explain", path, "--out", path), ".png")
    assert not (tmp_path / "a.png").exists()
