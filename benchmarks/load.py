"""The whole daemon under real-time calls, against ECAPA-TDNN. It needs two cores and Linux.

Usage: python -m benchmarks.load DATA [--seconds N] [MODEL:PROTOCOL:STREAMS ...]
"""

import itertools
import math
import os
import time
import uuid
from dataclasses import dataclass, field
from pathlib import Path

import click
import msgspec
import numpy as np
import psutil
import zmq
from support import Daemon, Listener

from streamd.features.layout import AFTER_S, FRAME_RATE

from . import callers
from .ecapa import ecapa_jobs
from .timing import CLIP_S, compare, speech

_PROTOCOLS = {
    "zeromq": callers.Zeromq,
    "audiosocket": callers.AudioSocket,
    "twilio": callers.Twilio,
}
_RUNS = (
    *("light:zeromq:1", "light:zeromq:800", "light:audiosocket:400", "light:twilio:200"),
    *("default:zeromq:1", "default:zeromq:150", "default:audiosocket:150", "default:twilio:100"),
)
_SLOT_S = 0.002
_CLIPS = 100


class _Message(msgspec.Struct):
    stream: str = ""
    audio_s: float = 0
    reason: str = ""


@dataclass
class _Tally:
    sent_at: dict[str, list[float]] = field(default_factory=dict)
    packets: int = 0
    delays_s: list[float] = field(default_factory=list)
    whole: int = 0
    harmed: int = 0  # Refused, cut short, or with a packet missing.


def _receive(listener: Listener, tally: _Tally, packet_s: float, until: float) -> None:
    decode, socket = msgspec.msgpack.Decoder(_Message).decode, listener.socket
    while socket.poll(math.ceil(max(until - time.perf_counter(), 0) * 1000)):
        topic, message = socket.recv(), decode(socket.recv())
        if topic.startswith(b"posterior/"):
            # The packet that held the last sample which the block's last frame reads.
            packet = int((message.audio_s - 1 / FRAME_RATE + AFTER_S) / packet_s)
            if packet < len(sent_at := tally.sent_at.get(message.stream, ())):
                tally.delays_s.append(time.perf_counter() - sent_at[packet])
        elif topic.startswith(b"end/"):
            tally.sent_at.pop(message.stream, None)
            whole = (message.reason, message.audio_s) == ("ended", CLIP_S)
            tally.whole, tally.harmed = tally.whole + whole, tally.harmed + (not whole)


def load(
    model: str, protocol: str, streams: int, seconds: float, clips: np.ndarray
) -> tuple[float, list[str]]:
    """CPU ms per second of audio, and the other cells. Calls start over 20 s, and as they end
    others take their places. Cost and memory are taken once all have started."""
    kind, (daemon_core, own_core) = _PROTOCOLS[protocol], sorted(os.sched_getaffinity(0))[:2]
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, [daemon_core])
    daemon = Daemon(kind.flag, kind.address, "--model", model).wait_until_ready()
    os.sched_setaffinity(0, [own_core])
    context, process, tally = zmq.Context(), psutil.Process(daemon.process.pid), _Tally()
    try:
        listener = Listener(context, daemon.endpoint, "")
        caller = kind(daemon.places[kind.flag[2:]], clips)
        listener.until("status/")
        idle_bytes, numbers = process.memory_info().rss, itertools.count()

        def line(first_s: float) -> callers.Call:
            yield from itertools.repeat(False, round(first_s / kind.packet_s))
            while True:
                sent_at = tally.sent_at[name := str(uuid.uuid4())] = []
                for sent in caller.call(name, next(numbers) % len(clips)):
                    if sent:
                        sent_at.append(time.perf_counter())
                        tally.packets += 1
                    yield sent

        lines = [line(CLIP_S * i / streams) for i in range(streams)]
        slots, start = round(kind.packet_s / _SLOT_S), time.perf_counter()
        for slot in range(round((CLIP_S + seconds) / _SLOT_S)):
            if slot == round(CLIP_S / _SLOT_S):
                cpu_s, tally.packets = sum(process.cpu_times()[:2]), 0
            _receive(listener, tally, kind.packet_s, start + slot * _SLOT_S)
            for own in lines[slot % slots :: slots]:
                next(own)
        cost = (sum(process.cpu_times()[:2]) - cpu_s) * 1000 / (tally.packets * kind.packet_s)
        late_s = time.perf_counter() - start - CLIP_S - seconds
        assert late_s < 0.5, f"the generator fell {late_s:.1f} s behind"
        grown_mb = (process.memory_info().rss - idle_bytes) / 1e6
    finally:
        daemon.close()
        context.destroy(linger=0)
        os.sched_setaffinity(0, cores)
    return cost, [
        "{:.0f}, {:.0f}".format(*np.quantile(tally.delays_s, [0.5, 0.99]) * 1000),
        f"{grown_mb / streams:.2f}",
        f"{tally.harmed} of {tally.whole + tally.harmed}",
    ]


@click.command()
@click.argument("data", type=click.Path(path_type=Path))
@click.argument("runs", nargs=-1)
@click.option("--seconds", default=20.0, help="For which all the streams are held.")
def main(data: Path, runs: tuple[str, ...], seconds: float) -> None:
    clips, peers = speech(data, _CLIPS, 8000), compare(ecapa_jobs(data))
    print(*(f"{name}: {cost:.1f} ms per second of audio." for name, cost in peers.items()), "\n")
    columns = ["model", "protocol", "streams", "CPU ms per second of audio"]
    columns += [f"times as cheap as {name}" for name in peers]
    columns += ["delay in ms: median, p99", "MB per stream", "calls harmed"]
    print("|", " | ".join(columns), "|\n|" + " --- |" * len(columns))
    for run in runs or _RUNS:
        model, protocol, streams = run.split(":")
        cost, rest = load(model, protocol, int(streams), seconds, clips)
        ratios = [f"{peer / cost:.0f}" for peer in peers.values()]
        print(
            "|",
            " | ".join([model, protocol, streams, f"{cost:.2f}", *ratios, *rest]),
            "|",
            flush=True,
        )


if __name__ == "__main__":
    main()
