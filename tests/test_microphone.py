"""Real PortAudio, on a private PulseAudio."""

import signal
import sys

import numpy as np
import soundfile
from calls import INGEST
from support import CLIP, assert_refused, read, rows, streamd


def test_a_test_speaker_is_heard_and_a_plain_subscriber_reads_the_accent(
    data, sound_server, daemon, listen, tmp_path
):
    wanted = "test", "british_irish", "accent_archive"
    row = next(
        r for r in rows(data / "english") if (r["split"], r["accent"], r["corpus"]) == wanted
    )
    soundfile.write(tmp_path / "a.wav", read(data / "english" / row["path"]), 16000)
    listener = listen(daemon(env=sound_server.env).endpoint)
    assert listener.until("status/")["input_state"] == "running"
    sound_server.play(tmp_path / "a.wav")
    decision = listener.until("decision/mic/")
    assert (decision["accent"], decision["state"]) == ("british_irish", "decided")


def test_a_long_silence_on_a_named_microphone_starts_a_new_speaker(sound_server, watched, tmp_path):
    soundfile.write(tmp_path / "a.wav", np.r_[read(CLIP)[: 6 * 16000], np.zeros(8000)], 16000)
    running, listener = watched(
        "--input", "mic:kiosk", "--new-speaker-after-s", 1.5, env=sound_server.env
    )
    sound_server.play(tmp_path / "a.wav")
    assert listener.until("decision/mic/")["accent"]
    lapse = listener.until("decision/mic/", lambda message: not message["speech_s"])
    assert (lapse["accent"], lapse["state"]) == (None, "listening")
    running.process.send_signal(signal.SIGTERM)
    assert listener.until("end/mic/")["reason"] == "shutdown"
    assert running.wait() == (0, "")


def test_overruns_are_counted_and_published(sound_server, daemon, listen):
    # A ring smaller than one of PortAudio's blocks overruns at once.
    script = "import streamd.cli as c, streamd.sources.microphone as m; m._RING_S = 0.01; c.main()"
    running = daemon(command=[sys.executable, "-c", script, "run"], env=sound_server.env)
    status = listen(running.endpoint).until("status/", lambda message: message["overruns"])
    assert status["dropped_s"] > 0


def test_a_control_comes_after_all_that_a_dozing_microphone_holds(
    sound_server, watched, dealer, tmp_path
):
    script = "import streamd.cli as c, streamd.daemon as d\n"
    script += "d._DOZE_AFTER_S, d._DOZING_READ_EVERY_S = 0, 1000; c.main()"
    command = [sys.executable, "-c", script, "run"]
    running, listener = watched("--input", "mic", *INGEST, command=command, env=sound_server.env)
    soundfile.write(tmp_path / "a.wav", read(CLIP)[: 2 * 16000], 16000)
    sound_server.play(tmp_path / "a.wav").wait()
    dealer(running.places["ingest"]).send("mic", control="mute")
    assert listener.until("posterior/mic/")["speech_s"] > 0


def test_a_sound_server_that_dies_ends_the_stream_and_the_daemon(sound_server, watched):
    running, listener = watched(env=sound_server.env)
    sound_server.process.kill()
    assert listener.until("end/mic/")["reason"] == "error"
    status, log = running.wait()
    assert status == 1
    assert log.endswith('streamd: microphone "default" stopped delivering audio\n')


def test_devices_are_listed_and_an_unknown_one_is_refused_with_the_list(sound_server):
    assert "Kiosk  (" in streamd("devices", env=sound_server.env).stdout
    assert_refused(streamd("run", "--input", "mic:USB", env=sound_server.env), '"USB"', '"Kiosk"')
