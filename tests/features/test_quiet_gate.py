"""The quiet gate skips line noise at any gain, and no speech."""

import numpy as np
import pytest
from msgspec.structs import replace
from scipy.signal import lfilter
from support import CLIPS, read

from export.augment.batches import STEPS, Batch, _gated
from export.data.audio import mu_law
from export.nets.network import DELAY_STEPS, STEP_FRAMES
from streamd.engine.replay import record, spoken
from streamd.features.gate import processed_blocks
from streamd.inference.model import Model
from streamd.inference.spec import Gate

RATE = 8000
WHITE = np.random.default_rng(0).normal(0, 1, 60 * RATE).astype("f")
HUM = sum(np.sin(2 * np.pi * 60 * k * np.arange(len(WHITE)) / RATE) / k for k in (1, 3, 5))
NOISES = {"white": WHITE, "rumble": lfilter([0.3], [1, -0.95], WHITE), "hum": HUM + WHITE / 20}
MODEL = Model("light")
GATED, PLAIN = (MODEL.under(replace(MODEL.spec, gate=gate)) for gate in (Gate(), None))


@pytest.mark.parametrize("level", [0, 1e-4, 3e-3, 0.1])
@pytest.mark.parametrize("kind", NOISES)
def test_line_noise_is_skipped_at_any_gain(kind, level):
    noise = mu_law((level * NOISES[kind]).astype("f"))
    assert processed_blocks(noise, RATE, 20).mean() < 0.04


@pytest.mark.parametrize(("gain", "snr_db"), [(1, 40), (0.01, 30), (1, 10)])
def test_no_speech_is_lost_after_a_quiet_stretch(gain, snr_db):
    voices = [read(clip, RATE)[: 4 * RATE] for clip in CLIPS]
    samples = np.concatenate(
        [np.r_[np.zeros(s * RATE), v] for s, v in zip((5, 2, 9), voices, strict=True)]
    )
    samples = gain * (samples + WHITE[: len(samples)] * voices[0].std() * 10 ** (-snr_db / 20))
    (gated,), (plain,) = (record(model, [samples], RATE) for model in (GATED, PLAIN))
    assert np.mean(gated.speech == 0) > 0.4
    assert gated.speech[spoken(MODEL.spec, plain.speech)].all()
    assert len(spoken(MODEL.spec, gated.speech)) >= len(spoken(MODEL.spec, plain.speech)) - 2


def test_the_engine_processes_what_training_keeps_and_looks_back_one_block():
    voice = read(CLIPS[0], RATE)[RATE : 3 * RATE]
    samples = np.r_[voice, np.zeros(2 * RATE), voice].astype("f") + WHITE[: 6 * RATE] / 1000
    kept = samples[processed_blocks(samples, RATE, 20).repeat(RATE // 5)]
    assert len(kept) == len(samples) - 1.2 * RATE  # 0.6 s to be sure, and 0.2 s before the sound.
    (gated,), (spliced,) = record(GATED, [samples], RATE), record(PLAIN, [kept], RATE)
    np.testing.assert_allclose(gated.speech[-10:], spliced.speech[-10:], atol=0.03)
    np.testing.assert_allclose(gated.logits[-9:-1], spliced.logits[-9:-1], atol=0.3)


def test_a_call_of_line_noise_alone_never_runs_the_network():
    (blocks,) = record(GATED, [WHITE[: 3 * RATE + 123] / 300], RATE)
    assert len(blocks.speech) > 15 and not blocks.speech.any()


def test_a_training_row_joins_the_sounds_around_a_skipped_stretch():
    steps = np.arange(STEPS)
    frames, delayed = steps.repeat(STEP_FRAMES)[:, None], steps - DELAY_STEPS
    row = Batch(frames, delayed, steps, np.array(True), np.zeros(0), delayed)
    gated = _gated(row, (steps < 30) | (steps >= 50))
    heard = gated.frames[::STEP_FRAMES, 0]
    assert heard[28:32].tolist() == [28, 29, 50, 51]
    assert (gated.source[DELAY_STEPS:100] == heard[: 100 - DELAY_STEPS]).all()
    assert (gated.positions == gated.source).all()


def test_after_a_long_quiet_the_last_speaker_has_no_effect():
    one, other, last = (read(clip, RATE)[: 3 * RATE] for clip in CLIPS)
    calls = [np.r_[first, np.zeros(10 * RATE), last / 50] for first in (one, other)]
    found, expected = record(GATED, calls, RATE)
    np.testing.assert_allclose(found.logits[-15:], expected.logits[-15:], atol=1e-3)
