"""What users wait for: whole commands as processes, and the daemon at rest.

Usage: python -m benchmarks.commands DATA
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil
import soundfile
from support import STREAMD, Daemon, SoundServer, pcm

from streamd import Subscriber

from .timing import CLIP_S, speech

RATE = 16000
_REST_S = 20
# A small launcher, because a child's peak memory starts from that of the process that forks it.
_MEASURE = """import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"""


def command(name: str, *args: object, stdin: bytes = b"") -> None:
    start = time.perf_counter()
    launch = [sys.executable, "-Sc", _MEASURE, *STREAMD, *map(str, args)]
    peak_kb = int(subprocess.check_output(launch, input=stdin))
    print(f"| {name} | {time.perf_counter() - start:.2f} s, {peak_kb / 1024:.0f} MB |", flush=True)


def at_rest(name: str, *args: str, env: dict[str, str]) -> None:
    start = time.perf_counter()
    daemon = Daemon(*args, env=env).wait_until_ready()
    ready_s = time.perf_counter() - start
    process, spent_s = psutil.Process(daemon.process.pid), []
    with Subscriber(daemon.endpoint, "status/"):
        for wait_s in 3, _REST_S:
            time.sleep(wait_s)
            spent_s.append(sum(sum(p.cpu_times()[:2]) for p in (process, *process.children())))
    load = (spent_s[1] - spent_s[0]) / _REST_S
    daemon.close()
    print(f"| {name} | ready in {ready_s:.1f} s, then {load:.1%} of a core |", flush=True)


def main(data: Path, folder: Path) -> None:
    clips = speech(data, 50, RATE)
    hours = np.resize(clips, 3 * 3600 * RATE)
    (folder / "short").mkdir()
    for i, samples in enumerate(np.resize(clips, (1000, 3 * RATE))):
        soundfile.write(folder / "short" / f"{i}.wav", samples, RATE)
    soundfile.write(folder / "one.wav", clips[0], RATE)
    soundfile.write(folder / "long.wav", hours, RATE)

    print("| | |\n| --- | --- |")
    cold = os.environ | {"NUMBA_CACHE_DIR": str(folder / "cache")}
    at_rest("`run --input none`, first start", "--input", "none", env=cold)
    network = "--ingest", "tcp://127.0.0.1:*", "--audiosocket", ":0", "--websocket", ":0"
    at_rest("`run` with all three protocols and no calls", *network, env=dict(os.environ))
    with SoundServer(folder) as server:
        at_rest("`run` on a silent microphone", env=server.env)
    command("`--help`", "--help")
    command(f"`classify`, one file of {CLIP_S} s", "classify", folder / "one.wav")
    command("`explain`, the same", "explain", folder / "one.wav", "--out", folder / "a.png")
    command("`classify`, 1,000 files of 3 s", "classify", folder / "short")
    command("`classify`, one file of 3 hours", "classify", folder / "long.wav")
    command("`classify --model light`, the same", "classify", "--model=light", folder / "long.wav")
    command("`features`, one file of 3 hours", "features", folder / "long.wav")
    options = "--input", "-", "--publish", f"ipc://{folder}/events"
    command("`run --input -`, 3 hours", "run", *options, stdin=pcm(hours))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(sys.argv[1]), Path(temporary))
