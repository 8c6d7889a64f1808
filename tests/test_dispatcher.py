"""Holding, routing and cutting, with no sockets."""

import itertools

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from streamd import Dispatcher
from streamd.router.cutter import Cutter

ROUTES = {"british_irish": "uk", "North_American": "us", "pacific": "nz"}


def test_audio_is_held_until_a_decision_and_replayed_from_its_start():
    dispatcher = Dispatcher(ROUTES)
    assert dispatcher.push("a", 1) + dispatcher.decide(None) + dispatcher.push("b", 1) == []
    assert dispatcher.decide("north_american") == [("us", "a"), ("us", "b")]
    assert dispatcher.push("c", 1) == [("us", "c")]


def test_the_deadline_and_the_end_take_the_standing_decision_or_the_default():
    dispatcher = Dispatcher(ROUTES, "any", deadline_s=2)
    assert dispatcher.push("a", 1) + dispatcher.push("b", 1) == [("any", "a"), ("any", "b")]
    assert dispatcher.decide("british_irish") + dispatcher.push("c", 1) == [("any", "c")]
    assert dispatcher.end() + dispatcher.push("d", 1) == []
    assert dispatcher.end() == [("uk", "d")]
    assert dispatcher.push("e", 1) + dispatcher.decide(None) + dispatcher.end() == [("any", "e")]


def test_a_group_goes_before_its_accent_and_an_unlisted_accent_takes_the_default():
    for decision, route in (("british_irish", "pacific"), "nz"), (("arabic", "arabic"), "default"):
        dispatcher = Dispatcher(ROUTES)
        assert dispatcher.push("a", 1) + dispatcher.decide(*decision) == [(route, "a")]


@given(st.lists(st.one_of(st.floats(0, 5), st.sampled_from([*ROUTES, None, "end"])), max_size=40))
def test_all_audio_comes_out_once_in_order_and_an_utterance_keeps_its_route(steps):
    dispatcher, given_in, out = Dispatcher(ROUTES), [], []
    for number, step in enumerate([*steps, "end"]):
        if isinstance(step, float):
            given_in.append(number)
            out += dispatcher.push(number, step)
        elif step != "end":
            out += dispatcher.decide(step)
        else:
            out += dispatcher.end()
            assert [audio for _, audio in out] == given_in
            assert len({route for route, _ in out}) <= 1
            given_in, out = [], []


def cut(speech, packet):
    """The first and last samples of each utterance at 100 Hz. `speech` has a flag for each 0.2 s,
    whose posterior comes 0.2 s after it."""
    cutter, pieces, samples = Cutter(100, 0, 0.8), [], np.arange(20 * len(speech) + 40, dtype="<i2")
    posteriors = [20 * block + 40 for block in np.flatnonzero(speech)]
    for start in range(0, len(samples), packet):
        pieces += cutter.add(samples[start : start + packet].tobytes())
        for at in posteriors:
            pieces += cutter.speech(at / 100) if start < at <= start + packet else []
    utterances, audio = [], b""
    for piece in pieces + cutter.flush():
        audio += piece.audio
        if piece.last:
            own, audio = np.frombuffer(audio, "<i2"), b""
            assert (np.diff(own) == 1).all()
            utterances.append((int(own[0]), int(own[-1])))
    assert not audio
    return utterances


def test_a_pause_ends_an_utterance_and_a_breath_does_not():
    speech = [0] * 25 + [1] * 5 + [0] * 2 + [1] * 5 + [0] * 20 + [1] * 5 + [0] * 20
    assert cut(speech, 2) == [(420, 789), (1060, 1289)]


@given(
    st.lists(st.tuples(st.integers(0, 12), st.integers(1, 200)), max_size=6), st.integers(1, 900)
)
def test_every_word_is_in_one_utterance_of_under_30_s(runs, packet):
    speech = [flag for quiet, loud in runs for flag in [0] * quiet + [1] * loud]
    utterances = cut(speech, packet)
    kept = {sample for first, last in utterances for sample in range(first, last + 1)}
    assert kept >= set(np.flatnonzero(np.repeat(speech, 20)))
    assert all(one[1] < other[0] for one, other in itertools.pairwise(utterances))
    assert all(last - first < 3000 for first, last in utterances)
