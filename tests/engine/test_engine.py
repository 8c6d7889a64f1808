from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import soxr
from hypothesis import given, settings
from hypothesis import strategies as st
from support import CLIP, CLIPS, assert_same_events, read
from toys import run

from streamd import Decision, End, Posterior, StreamdError
from streamd.engine.engine import Engine
from streamd.inference.model import Model

VOICES = [read(clip) for clip in sorted(CLIPS, key=lambda clip: clip != CLIP)]
MODEL = Model("default")
few = settings(max_examples=8)  # Each runs the expert several times.
rates = st.sampled_from([8000, 16000, 44100])


def speech(voice, rate, seconds=5):
    return soxr.resample(VOICES[voice][: seconds * 16000], 16000, rate)


@few
@given(
    rate=rates,
    sizes=st.lists(st.integers(0, 9000), min_size=1, max_size=8).filter(lambda s: sum(s) > 400),
)
def test_packet_sizes_do_not_change_the_events(classifier, rate, sizes):
    samples = speech(0, rate)
    cuts = np.cumsum(np.resize(sizes, len(samples)))
    expected = run(classifier.stream(rate), samples)
    assert len(expected) > 10
    assert_same_events(
        run(classifier.stream(rate), *np.split(samples, cuts[cuts < len(samples)])), expected
    )


@few
@given(rate=rates, neighbours=st.integers(1, 5), seed=st.integers(0, 1000))
def test_batch_neighbours_do_not_change_the_events(classifier, rate, neighbours, seed):
    rng, engine = np.random.default_rng(seed), Engine(MODEL)
    waiting = {f"n{i}": speech(i % 3, 8000, int(rng.integers(1, 6))) for i in range(neighbours)}
    waiting["n0"] = np.where(rng.random(len(waiting["n0"])) < 0.01, np.nan, 1e4 * waiting["n0"])
    waiting["stream"] = speech(1, rate)
    for name in waiting:
        engine.open(name, rate if name == "stream" else 8000)
    events = []
    while waiting:
        for name, samples in list(waiting.items()):
            packet, waiting[name] = np.split(samples, [rng.integers(len(samples) // 4 + 4000)])
            engine.push(name, packet)
            if not len(waiting[name]):
                del waiting[name]
                events += engine.close(name, "ended")
        events += engine.step()
    own = [event for event in events if event.stream == "stream"]
    assert_same_events(own, run(classifier.stream(rate), speech(1, rate)))


@few
@given(rate=rates, before=st.integers(0, 100_000))
def test_after_a_reset_a_stream_equals_a_fresh_one(classifier, rate, before):
    used = classifier.stream(rate)
    used.push(speech(2, rate)[:before])
    used.reset()
    assert_same_events(run(used, speech(0, rate)), run(classifier.stream(rate), speech(0, rate)))


def test_threads_that_share_a_classifier_do_not_disturb_each_other(classifier):
    def alone(voice):
        return run(classifier.stream(8000), np.tile(speech(voice, 8000), 4))

    expected = [alone(voice) for voice in range(3)]
    with ThreadPoolExecutor(3) as pool:
        for i, found in enumerate(pool.map(alone, 4 * [0, 1, 2])):
            assert_same_events(found, expected[i % 3])


def test_muted_audio_is_silence_that_starts_no_new_speaker():
    engine = Engine(MODEL)
    engine.open("a", 16000, new_speaker_after_s=2)
    engine.push("a", np.r_[VOICES[0], np.zeros(16000)])
    assert engine.step()[-1].accent
    engine.mute("a", True)
    engine.push("a", VOICES[2])
    assert engine.step() == []
    engine.mute("a", False)
    engine.push("a", np.zeros(2 * 16000))
    assert [event.accent for event in engine.step()] == [None]


def test_more_streams_than_one_pass_holds_are_all_processed():
    engine = Engine(MODEL)
    for i in range(150):
        engine.open(str(i), 8000)
        engine.push(str(i), speech(0, 8000, 2))
    assert {event.stream for event in engine.step()} == {str(i) for i in range(150)}


def test_a_posterior_comes_for_every_200_ms_of_speech(classifier):
    *events, end = run(classifier.stream(16000), VOICES[0])
    posteriors = [event for event in events if isinstance(event, Posterior)]
    speech_s = sorted({p.speech_s for p in posteriors})  # The expert may add one at a pause.
    assert speech_s == pytest.approx(0.2 * np.arange(1, len(speech_s) + 1))
    assert all(sum(p.posterior.values()) == pytest.approx(1) for p in posteriors)
    assert tuple(end.posterior) == classifier.labels
    assert end.posterior == posteriors[-1].posterior
    assert end.audio_s == len(VOICES[0]) / 16000
    assert 0.7 * end.audio_s < end.speech_s <= end.audio_s + 0.2


def test_a_reset_lapses_the_decision(classifier):
    stream = classifier.stream(16000)
    assert stream.push(VOICES[0])[-1].accent
    (lapse,) = stream.reset()
    assert (type(lapse), lapse.accent, lapse.state) == (Decision, None, "listening")


def not_speech(kind, seconds=10):
    t = np.arange(seconds * 16000) / 16000

    def tones(*hz):
        return 0.1 * sum(np.sin(2 * np.pi * f * t) for f in hz)

    melody_hz = 220 * 2 ** (np.array([0, 4, 7, 12, 9, 5, 2, 7])[(t * 3).astype(int) % 8] / 12)
    return {
        "silence": 0 * t,
        "hiss": np.random.default_rng(0).normal(0, 0.05, len(t)),
        "hum": tones(50, 150, 250),
        "keys": tones(770, 1336) * (t % 0.3 < 0.15),
        "ringing": tones(440, 480) * (t % 6 < 2),
        "tune": tones(melody_hz, 2 * melody_hz, 3 * melody_hz) * np.exp(-3 * (t * 3 % 1)),
    }[kind]


@pytest.mark.parametrize("kind", ["silence", "hiss", "hum", "keys", "ringing", "tune"])
def test_what_is_not_speech_moves_no_posterior(classifier, kind):
    (end,) = run(classifier.stream(16000), not_speech(kind))
    assert (end.posterior, end.speech_s, end.state) == (None, 0, "listening")

    stream = classifier.stream(16000)
    last = stream.push(np.r_[VOICES[0], np.zeros(16000)])[-1]
    (end,) = run(stream, not_speech(kind))
    assert (end.posterior, end.accent) == (last.posterior, last.accent)


def test_gain_does_not_matter(classifier):
    loud, quiet = (run(classifier.stream(16000), VOICES[0] * gain)[-1] for gain in (2, 0.03))
    assert quiet.posterior == pytest.approx(loud.posterior, abs=0.03)


def test_integers_and_channels_count_as_their_mono_floats(classifier):
    integers = (speech(0, 16000) * 30000).astype(np.int16)
    expected = run(classifier.stream(16000), integers / 32768)
    assert_same_events(run(classifier.stream(16000), integers), expected)
    assert_same_events(run(classifier.stream(16000), np.c_[integers, integers]), expected)


def test_samples_that_are_not_numbers_count_as_silence(classifier):
    damaged, silenced = speech(0, 16000).copy(), speech(0, 16000).copy()
    damaged[20000:20003], silenced[20000:20003] = (np.nan, np.inf, -1e30), 0
    assert_same_events(
        run(classifier.stream(16000), damaged), run(classifier.stream(16000), silenced)
    )


def test_a_stream_without_audio_ends_without_a_posterior(classifier):
    (end,) = classifier.stream(44100, "a").end()
    nothing = "a", 0, 0, "default", None, None, "listening", "ended", None, None
    assert end == End(*nothing, identified=end.identified)


@pytest.mark.parametrize(
    ("misuse", "cause"),
    [
        (lambda c: c.stream(0), "sample rate"),
        (lambda c: c.stream(8000, "a/b"), "stream id"),
        (lambda c: c.stream(8000, new_speaker_after_s=-1), "new_speaker_after_s"),
        (lambda c: c.stream(8000).push(b"\0\1"), "not bytes"),
        (lambda c: c.stream(8000).push(np.zeros((2, 8000))), r"\[n, channels\]"),
        (lambda c: [(s := c.stream(8000)).end(), s.push([0.0])], "not open"),
    ],
)
def test_misuse_is_named(classifier, misuse, cause):
    with pytest.raises(StreamdError, match=cause):
        misuse(classifier)


def test_a_speaker_after_ten_minutes_of_others_and_silence_scores_as_at_the_start(classifier):
    stream = classifier.stream(8000, new_speaker_after_s=10)
    stream.push(np.resize(speech(2, 8000, 9), 300 * 8000))
    stream.push(np.zeros(300 * 8000))
    late = run(stream, speech(0, 8000, 9))[-1]
    fresh = run(classifier.stream(8000), speech(0, 8000, 9))[-1]
    assert late.accent == fresh.accent
    assert late.posterior == pytest.approx(fresh.posterior, abs=0.05)
