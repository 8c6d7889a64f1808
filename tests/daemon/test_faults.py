"""What the daemon survives, and how it is found out when it does not. See also the microphone's."""

import json
import os
import shutil
import socket
import subprocess
import sys
import uuid

import numpy as np
import pytest
from calls import ANY_PORT, INGEST, MULAW, dial, frame, packets
from support import (
    CLIP,
    PATIENCE_S,
    ROOT,
    STREAMD,
    assert_ends_as,
    assert_refused,
    patched,
    read,
    streamd,
)

SPEECH = read(CLIP, 8000)


def test_a_read_only_install_with_no_home_starts(program, daemon, tmp_path):
    install = tmp_path / "install"
    for name in "streamd", "models/light":
        shutil.copytree(ROOT / name, install / name, ignore=shutil.ignore_patterns("__pycache__"))
    subprocess.run(["chmod", "-R", "a-w", install], check=True)
    before = sorted(install.rglob("*"))
    # Without this capability, root too is bound by the modes.
    bound = [program("setpriv"), "--bounding-set=-dac_override"] * (os.getuid() == 0)
    command = [*bound, sys.executable, "-m", "streamd", "run"]
    env = {"HOME": str(install / "none")}
    running = daemon("--input", "none", "--model", "light", command=command, env=env, cwd=install)
    assert streamd("health", running.endpoint).returncode == 0
    assert sorted(install.rglob("*")) == before
    subprocess.run(["chmod", "-R", "u+w", install], check=True)


def test_a_truncated_cache_is_made_again(tmp_path):
    """Every kernel is cached in the same way, and this one is the quickest to compile."""
    script = "import numpy, streamd.features.gate as g\n"
    script += "assert g.QuietGate(8000, 20).is_quiet(numpy.zeros(3000, 'f'))"
    env = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    subprocess.run([sys.executable, "-c", script], env=env, check=True)
    for suffix in "nbc", "nbi":
        sizes = {path: path.stat().st_size for path in tmp_path.rglob(f"*.{suffix}")}
        for path, size in sizes.items():
            os.truncate(path, size // 2)
        subprocess.run([sys.executable, "-c", script], env=env, check=True)
        assert sizes and all(path.stat().st_size > 0.9 * size for path, size in sizes.items())


def test_wild_samples_harm_no_neighbour_and_leave_no_trace(classifier, watched, dealer):
    running, listener = watched(*INGEST)
    sender, noise = dealer(running.places["ingest"]), np.random.default_rng(0).normal(size=8000)
    bursts = {
        "nan": np.full(8000, np.nan),
        "infinite": np.inf * noise,
        "clipped": np.sign(noise),
        "huge": 1e30 * noise,
        "over full scale": 1e4 * noise,
        "tiny": 1e-42 * noise,
        "offset": np.full(8000, 0.9),
    }
    streams = {name: np.r_[burst, np.zeros(8000), SPEECH] for name, burst in bursts.items()}
    streams |= {
        "clean": SPEECH,
        "always offset": SPEECH + 0.3,
        "always clipped": (SPEECH * 8).clip(-1, 1),
    }
    queues = {name: packets(x.astype("<f4").tobytes(), 3200) for name, x in streams.items()}
    while any(queues.values()):
        for name, queue in queues.items():
            if queue:
                sender.send(name, rate=8000, encoding="f32le", audio=queue.pop(0))
    ends = {name: sender.end(name) for name in streams}
    clean = ends["clean"]
    assert_ends_as(clean, classifier, SPEECH, 8000)
    for name, end in ends.items():
        assert end["speech_s"] == pytest.approx(clean["speech_s"], abs=1), name
        assert end["posterior"] == pytest.approx(clean["posterior"], abs=0.15), name
    listener.until("status/", lambda message: not message["streams"])


def test_a_stuck_loop_stops_the_watchdog_fails_the_probe_and_still_ends(daemon, dealer, tmp_path):
    stick = "import time, streamd.engine.engine as e\n"
    stick += "e.Engine.mute = lambda *_: print(flush=True) or time.sleep(1e6)"
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind(str(tmp_path / "notify"))
        manager.settimeout(PATIENCE_S)
        env = os.environ | {"NOTIFY_SOCKET": manager.getsockname()}
        running = daemon(*INGEST, command=patched(stick), env=env, stdout=subprocess.PIPE)
        assert [manager.recv(64), manager.recv(64)] == [b"READY=1", b"WATCHDOG=1"]
        well = streamd("health", running.endpoint, "--json")
        assert (well.returncode, json.loads(well.stdout)["model"]) == (0, "default")

        (sender := dealer(running.places["ingest"])).play("x", MULAW[:800])
        sender.send("x", control="mute")
        running.process.stdout.readline()
        manager.setblocking(False)
        with pytest.raises(BlockingIOError):
            while manager.recv(64):
                pass
        assert_refused(streamd("health", running.endpoint, "--timeout-s", 2.5), "stuck")
        with pytest.raises(BlockingIOError):
            manager.recv(64)
    running.process.terminate()
    assert running.wait()[0] == 1
    sender.socket.close()


def test_a_signal_ends_hundreds_of_calls_and_waits_for_no_peer(watched, dealer, own):
    inputs = *INGEST, "--audiosocket", ANY_PORT, "--websocket", ANY_PORT
    running, listener = watched(*inputs, "--model", "light", "--max-streams", 1000)
    sender, ids = dealer(running.places["ingest"]), [str(uuid.uuid4()) for _ in range(400)]
    for name in ids[1:]:
        sender.play(name, MULAW[:800])
    own(dial(running.places["audiosocket"], ids[0])).sendall(frame(0x10, bytes(320)) + b"\x10")
    own(dial(running.places["websocket"])).sendall(b"GET / HT")
    listener.until("status/", lambda message: message["streams"] == len(ids))
    running.process.terminate()
    ends = [listener.until("end/") for _ in ids]
    assert {(end["stream"], end["reason"]) for end in ends} == {(id, "shutdown") for id in ids}
    assert running.wait() == (0, "")


def test_logs_carry_the_journals_priorities_and_bad_input_cannot_flood_them(
    dealer, listen, tmp_path
):
    with open(journal := tmp_path / "journal", "w") as file:
        found = os.fstat(file.fileno())
        env = os.environ | {"JOURNAL_STREAM": f"{found.st_dev}:{found.st_ino}"}
        places = "--ingest", f"ipc://{tmp_path}/in", "--publish", f"ipc://{tmp_path}/out"
        with subprocess.Popen([*STREAMD, "run", *places], stderr=file, env=env) as process:
            try:
                sender = dealer(places[1])
                for _ in range(2000):
                    sender.send("a\n<0>b", rate=8000, encoding="mulaw", audio=b"SECRET" * 50)
                listen(places[3]).until("status/", lambda m: m["bad_messages"] == 2000)
            finally:
                process.terminate()
    ready, *complaints = journal.read_text().splitlines()
    assert ready.startswith("<6>ready: ")
    assert 0 < len(complaints) <= PATIENCE_S
    assert all(line.startswith("<4>ingest: ") and "SECRET" not in line for line in complaints)
