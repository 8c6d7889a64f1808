"""Speaker tracking, on embeddings whose speakers are known."""

import gc
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace
from support import assert_same_events
from toys import SPEC, TRACKING, Script, decisions, hum, run, write_format_2

from streamd import Classifier
from streamd.engine.engine import Engine
from streamd.inference.model import Model
from streamd.inference.spec import Expert, Schedule, Speakers

TRACKED = replace(SPEC, speakers=Speakers(**TRACKING))
A, B = {"logits": (4, 0), "voice": 0}, {"logits": (0, 4), "voice": 1}


def accents(end):
    return [(own["speaker"], own["accent"]) for own in end.speakers]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return Model(write_format_2(tmp_path_factory.mktemp("toy")))


def test_a_new_speaker_is_followed_and_one_who_returns_has_their_decision_at_once():
    script = Script(TRACKED)
    script.say(10, **A)
    lapse, new = decisions(script.say(4, **B))
    assert (lapse.speaker, lapse.accent, new.speaker, new.accent) == (1, None, 1, "b")
    assert (new.speech_s, new.since_s) == (2, 9.8)
    (back,) = decisions(events := script.say(2, **A))
    assert (back.speaker, back.accent) == (0, "a") and back.audio_s <= 15
    assert events[-1].turn_start_s == 13.8


def test_a_change_of_speaker_that_keeps_the_accent_is_no_decision():
    script = Script(TRACKED)
    script.say(4, **A)
    script.say(4, (4, 0), voice=1)
    assert not decisions(events := script.say(4, **A))
    assert events[-1].speaker == 0


def test_the_blocks_around_a_change_are_credited_to_whoever_said_them():
    script = Script(TRACKED, recording=True)
    for seconds, person in 6 * [(3, A), (2.4, B)]:
        script.say(seconds, **person)
    end = script.end()
    assert [own["speech_s"] for own in end.speakers] == pytest.approx([18, 14.4], abs=0.21)
    assert min(end.speakers[i]["posterior"][own] for i, own in enumerate("ab")) > 0.98
    assert [(turn["speaker"], turn["accent"]) for turn in end.turns] == 6 * [(0, "a"), (1, "b")]
    assert (end.turns[3]["start_s"], end.turns[3]["end_s"]) == (8.2, 10.6)


def test_the_accent_that_the_network_carries_over_a_change_is_taken_out():
    script = Script(TRACKED)
    script.say(6, (8, 0), voice=0)
    for block in range(15):
        carried = 0.75 * np.exp(-block / 8)
        script.say(0.2, (8 * carried, 2 * (1 - carried)), voice=1)
    # By a plain average it would be 0.18.
    assert script.end().speakers[1]["posterior"]["b"] == pytest.approx(1 / (1 + np.exp(-2)))


def test_a_recording_ends_as_the_person_who_spoke_most_and_a_stream_as_the_last():
    for recording, expected in (True, (0, "a", 90)), (False, (1, "b", 30)):
        script = Script(TRACKED, recording=recording)
        script.say(90, **A)
        script.say(30, **B)
        end = script.end()
        assert (end.speaker, end.accent, end.speech_s) == expected


def test_a_summary_is_over_all_of_a_persons_speech():
    script = Script(TRACKED)
    script.say(60, (4, 0))
    script.say(20, (0, 4))
    end = script.end()
    assert end.accent == "b"
    assert end.speakers[0]["posterior"]["a"] == pytest.approx(1 / (1 + np.exp(-2)))


def test_with_tracking_off_there_is_one_speaker():
    script = Script(TRACKED, speakers=False)
    assert {e.speaker for e in script.say(5, **A) + script.say(5, **B) if e.identified} == {0}


def test_a_long_silence_forgets_the_voices_if_asked_to():
    script = Script(TRACKED, new_speaker_after_s=5)
    script.say(4, **A)
    (lapse,) = script.pause(6)
    (again,) = decisions(script.say(4, **A))
    assert (lapse.accent, again.speaker, again.speech_s) == (None, 1, 2)
    assert accents(script.end()) == [(0, "a"), (1, "a")]


def test_short_commands_add_up_for_the_person_who_said_them():
    script, found = Script(TRACKED), []
    for person in A, B, A, B, B, A:
        script.say(1.2, **person)
        script.end_utterance()
        found.append((script.peek().speaker, script.peek().accent, script.peek().identified))
    expected = [(0, None), (1, None), (0, "a"), (1, "b"), (1, "b"), (0, "a")]
    assert found == [(*own, True) for own in expected]


def test_a_speaker_is_only_carried_over_a_pause_until_the_voice_is_matched():
    script = Script(TRACKED)
    assert script.say(4, **A)[-1].identified
    script.pause(1)
    events = script.say(2, **A)
    assert (events[0].identified, events[-1].identified) == (False, True)
    script.end_utterance()
    script.pause(2)
    script.end_utterance()
    assert not script.peek().identified


def test_the_expert_judges_each_person_on_their_own_speech():
    def run_expert(blocks):
        of_b = np.mean([block // 13 % 2 for block in blocks])
        return np.array([4 - 4 * of_b, 4 * of_b, 0])

    expert = Expert("e.onnx", 10, 15, 1, 1000, rest_above=1, schedule=Schedule(budget_s=99))
    script = Script(replace(TRACKED, expert=expert), run_expert)
    for voice in 5 * [0, 1]:
        script.say(2.6, voice=voice)
    first, second = (own["posterior"] for own in script.end().speakers)
    assert first["a"] > 0.96 and second["b"] > 0.96


def test_a_window_that_turns_out_to_mix_two_people_counts_for_neither():
    windows = []

    def run_expert(blocks):
        windows.append(mixed := blocks[0] < 18 <= blocks[-1])
        return np.array([0, 99 * mixed, 0])

    expert = Expert("e.onnx", 10, 15, 1, 1, rest_above=1, schedule=Schedule())
    slow = replace(TRACKED.speakers, new_cost=99, split_cost=6)
    script = Script(replace(SPEC, speakers=slow, expert=expert), run_expert)
    script.say(3.6, voice=0)
    script.say(4, voice=1)
    assert any(windows)
    assert [own["posterior"]["b"] for own in script.end().speakers] == [0.5, 0.5]


def test_memory_is_bounded_however_many_people_pass():
    script, sizes = Script(TRACKED), []
    tracemalloc.start()
    for _ in range(3):
        for voice in range(40):
            last = script.say(2.4, (4, 0), voice=voice)[-1]
        gc.collect()
        sizes.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert last.speaker == 119 and len(script.peek().speakers) <= 32
    assert sizes[2] < sizes[1] + 20_000


@given(
    turns=st.lists(
        st.tuples(st.integers(0, 11), st.integers(1, 20), st.integers(0, 9)), max_size=40
    )
)
def test_every_block_is_credited_once_whoever_speaks(turns):
    expert = Expert("e.onnx", 10, 15, 1, 1, rest_above=1, schedule=Schedule())
    jumpy = Speakers(**TRACKING | {"midpoint": 1.05, "split_cost": 0}, change_cost=0, merge_cost=-1)
    for settings in TRACKED.speakers, jumpy:
        spec = replace(SPEC, speakers=settings, expert=expert)
        script = Script(spec, lambda blocks: np.full(3, sum(blocks)), recording=True)
        for voice, blocks, after in turns:
            script.say(blocks / 5, voice=voice)
            script.end_utterance() if after > 7 else script.pause(after // 4 * 0.8)
        end, said_s = script.end(), sum(blocks for _, blocks, _ in turns) / 5
        assert [own["speaker"] for own in end.speakers] == list(range(len(end.speakers)))
        assert sum(own["speech_s"] for own in end.speakers) == pytest.approx(said_s)


@given(sizes=st.lists(st.integers(100, 30000), min_size=1, max_size=5), stereo=st.booleans())
def test_packet_sizes_change_no_event_of_a_conversation(model, sizes, stereo):
    samples = np.concatenate([hum(300, 3), hum(0, 4.1), hum(1500, 3), hum(300, 2)])
    samples = np.c_[samples, np.roll(hum(700, 12.1) * (samples == 0), 999)] if stereo else samples
    classifier, cuts = Classifier(model.folder), np.cumsum(np.resize(sizes, 1000))
    expected = run(classifier.stream(8000), samples)
    assert len(expected[-1].speakers) == 2 + stereo
    found = run(classifier.stream(8000), *np.split(samples, cuts[cuts < len(samples)]))
    assert_same_events(found, expected)


def test_the_end_of_an_utterance_needs_no_closing_silence_and_adds_no_time(model):
    engine = Engine(model)
    engine.open("a", 8000)
    for hz, expected in (300, (0, "low")), (1500, (1, "high")), (300, (0, "low")):
        engine.push("a", hum(hz, 1.5))
        engine.end_utterance("a")
        assert (engine.peek("a").speaker, engine.peek("a").accent) == expected
    assert engine.close("a", "ended")[-1].audio_s == 4.5


def test_numbers_go_on_in_another_engine_and_start_again_after_a_reset(model):
    old, new = Engine(model), Engine(model)
    old.open("a", 8000)
    old.push("a", hum(300, 2))
    old.step()
    old.hand_over("a", new, None)
    for expected in 1, 0:
        new.push("a", hum(300, 2))
        assert new.step()[-1].speaker == expected
        new.reset("a")
