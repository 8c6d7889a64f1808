"""The whole daemon, beside the int8 peer: live calls, idle memory, fast senders and HTTP.

It needs two cores and Linux, and takes about five minutes. Usage:

    python -m benchmarks.load DATA [--seconds N] [--no-peer] [--admit-all] [ROW ...]

A ROW is `idle`, `flood`, `http` or MODEL:PROTOCOL:STREAMS[:AUDIO], where AUDIO is `speech`, `half`
(quiet half the time), `quiet`, or `burst` (quiet, until all speak at once).
"""

import io
import threading
import time
from contextlib import closing
from pathlib import Path

import click
import numpy as np
import psutil
import soundfile
import zmq
from calls import ANY_PORT, INGEST, Dealer, encoded, fetch
from support import Daemon

from streamd.inference.model import Model
from streamd.transport.binding import allow_many_files

from .callers import PROTOCOLS, RATE
from .live import Tally, hold_calls, pinned_daemon
from .timing import CLIP_S, compare, print_rows, speech

_ROWS = (
    *("default:zeromq:40", "light:zeromq:300", "default:zeromq-20ms:1", "light:audiosocket:200"),
    *("light:twilio:150", "light:websocket:150", "light:zeromq:300:quiet"),
    *("default:zeromq:600:half", "light:zeromq:2000:half", "default:zeromq:250:burst"),
    *("idle", "flood", "http"),
)
_CLIPS = 50
_LINE_NOISE = 10 ** (-55 / 20)
_TURN_S = 5  # Of speech, and then of quiet.
_SHORT_RAMP_S = 3
_FAST_SENDERS, _FAST_MESSAGE_S = 8, 60


def _audio(clips: np.ndarray, kind: str) -> np.ndarray:
    random, at_s = np.random.default_rng(0), np.arange(clips.shape[1]) / RATE
    phases_s = random.uniform(0, 2 * _TURN_S, (len(clips), 1))
    speaking = {
        "speech": 1,
        "quiet": 0,
        "half": (at_s + phases_s) % (2 * _TURN_S) < _TURN_S,
        "burst": at_s > _TURN_S,
    }[kind]
    return clips * speaking + random.normal(0, _LINE_NOISE, clips.shape)


def _delays(tally: Tally) -> str:
    if not tally.delays_s:
        return ""
    return "{:.0f}, {:.0f}".format(*np.quantile(tally.delays_s, [0.5, 0.99]) * 1000)


def _memory_bytes(daemon: Daemon) -> int:
    return psutil.Process(daemon.process.pid).memory_info().rss


def calls_row(
    row: str, clips: np.ndarray, seconds: float, peer_ms: float | None, admit_all: bool
) -> list[str]:
    model, protocol, count, audio, *_ = *row.split(":"), "speech"
    kind, streams = PROTOCOLS[protocol], int(count)
    # An expert's cost depends on a call's age, so those calls need every age before they count.
    ramp_s = CLIP_S if Model(model).spec.expert else _SHORT_RAMP_S
    if streams == 1:  # Whole calls.
        ramp_s, seconds = 0, CLIP_S * max(round(seconds / CLIP_S), 2)
    elif audio == "burst":  # They start within a second, and all speak five seconds later.
        ramp_s, seconds = 1, CLIP_S - 1
    limit = ("--max-streams", 2 * streams) if admit_all else ()
    with pinned_daemon(kind.flag, kind.address, "--model", model, *limit) as daemon:
        idle_bytes = _memory_bytes(daemon)
        tally = hold_calls(
            daemon, protocol, streams, _audio(clips, audio), ramp_s, seconds, audio != "burst"
        )
    if tally.generator_late_s > 0.5:
        click.echo(f"{row}: the generator fell {tally.generator_late_s:.1f} s behind", err=True)
    cost_ms = 1000 * tally.cpu_s / tally.audio_s
    return [
        *(model, protocol, count, audio, f"{cost_ms:.2f}"),
        f"{peer_ms / cost_ms:.1f}" if peer_ms else "",
        _delays(tally),
        f"{tally.degraded / max(len(tally.delays_s), 1):.0%}",
        f"{(tally.peak_bytes - idle_bytes) / 1e6 / streams:.2f}",
        f"{tally.harmed} of {tally.ended}",
    ]


def idle_rows(_clips: np.ndarray, _seconds: float) -> list[list[str]]:
    everything = *INGEST, "--audiosocket", ANY_PORT, "--websocket", ANY_PORT, "--http", ANY_PORT
    rows = []
    for model, name, flags in (
        ("default", "no input", ("--input", "none")),
        ("default", "ZeroMQ", INGEST),
        ("default", "every listener", everything),
        ("light", "ZeroMQ", INGEST),
    ):
        with closing(Daemon(*flags, "--model", model)) as daemon:
            size = _memory_bytes(daemon.wait_until_ready())
        rows.append([f"idle `{model}`, {name}", f"{size / 1e6:.0f} MB"])
    return rows


def flood_rows(clips: np.ndarray, seconds: float) -> list[list[str]]:
    """Live calls, beside senders that send large messages as fast as they can."""
    audio = encoded(clips.ravel()[: _FAST_MESSAGE_S * RATE], RATE, "s16le")[0]
    context, done, totals = zmq.Context(), threading.Event(), []

    def flood(name: str) -> None:
        sender = Dealer(context, daemon.places["ingest"], sndhwm=1)
        sender.socket.sndtimeo = sender.socket.rcvtimeo = -1
        count = 0
        while not done.is_set():
            if sender.socket.poll(100, zmq.POLLOUT):
                count += 1
                sender.send(name, rate=RATE, encoding="s16le", audio=audio)
        totals.append((count * _FAST_MESSAGE_S, sender.end(name)["audio_s"]))
        sender.socket.close()

    with pinned_daemon(*INGEST) as daemon:
        idle_bytes = _memory_bytes(daemon)
        threads = [threading.Thread(target=flood, args=[str(i)]) for i in range(_FAST_SENDERS)]
        for thread in threads:
            thread.start()
        tally = hold_calls(daemon, "zeromq", 10, clips, _SHORT_RAMP_S, seconds)
        done.set()
        for thread in threads:
            thread.join()
    sent_s, processed_s = np.sum(totals, axis=0)
    name = f"{_FAST_SENDERS} fast senders of {len(audio) / 1e6:.1f} MB messages, `default`"
    return [
        [f"{name}: memory added", f"{(tally.peak_bytes - idle_bytes) / 1e6:.0f} MB"],
        ["their audio that was lost", f"{sent_s - processed_s:.0f} s of {sent_s:.0f}"],
        ["delay of 10 live calls beside them: median, p99", f"{_delays(tally)} ms"],
    ]


def http_rows(clips: np.ndarray, _seconds: float) -> list[list[str]]:
    def wav(samples: np.ndarray) -> bytes:
        soundfile.write(file := io.BytesIO(), samples, RATE, format="WAV")
        return file.getvalue()

    def answer_ms(path: str, *bodies: bytes | None) -> str:
        times_s = []
        for body in bodies:
            start = time.perf_counter()
            assert fetch(daemon.places["http"], path, body).status == 200
            times_s.append(time.perf_counter() - start)
        typical = f"{1000 * np.median(times_s):.1f} ms"
        return f"{typical}, {1000 * max(times_s):.1f} at worst" if len(bodies) > 1 else typical

    short, rows = [wav(clip[: 10 * RATE]) for clip in clips[:21]], []
    long = wav(np.resize(clips, 600 * RATE))
    for model in "default", "light":
        with closing(Daemon("--http", ANY_PORT, "--model", model)) as daemon:
            daemon.wait_until_ready()
            post = f"`POST /v1/classify`, `{model}`"
            rows.append([f"{post}: the first upload", answer_ms("/v1/classify", short[0])])
            rows.append([f"{post}: 10 s", answer_ms("/v1/classify", *short[1:])])
            rows.append([f"{post}: 10 minutes", answer_ms("/v1/classify", long)])
            route_ms = answer_ms("/v1/streams/a/route", *[None] * 50)
    return [*rows, ["`GET /v1/streams/ID/route`", route_ms]]


_OTHER_ROWS = {"idle": idle_rows, "flood": flood_rows, "http": http_rows}


@click.command()
@click.argument("data", type=click.Path(path_type=Path))
@click.argument("rows", nargs=-1)
@click.option("--seconds", default=8.0, help="For which each load is measured.")
@click.option("--peer/--no-peer", default=True, help="Time ECAPA-TDNN in int8 too.")
@click.option("--admit-all", is_flag=True, help="Override the daemon's estimate of its capacity.")
def main(data: Path, rows: tuple[str, ...], seconds: float, peer: bool, admit_all: bool) -> None:
    allow_many_files()
    rows, clips, peer_ms = rows or _ROWS, speech(data, _CLIPS, RATE), None
    if call_rows := [row for row in rows if row not in _OTHER_ROWS]:
        if peer:
            from .ecapa import INT8_PEER, ecapa_jobs

            peer_ms = compare({INT8_PEER: ecapa_jobs(data)[INT8_PEER]})[INT8_PEER]
            print(f"ECAPA-TDNN in int8: {peer_ms:.1f} ms per second of audio.\n")
        columns = ["model", "protocol", "streams", "audio", "CPU ms per second of audio"]
        columns += ["times as cheap as the int8 peer", "delay in ms: median, p99"]
        columns += ["posteriors degraded", "MB per stream", "calls harmed"]
        print_rows(
            columns, (calls_row(row, clips, seconds, peer_ms, admit_all) for row in call_rows)
        )
    if others := [_OTHER_ROWS[row] for row in rows if row in _OTHER_ROWS]:
        print()
        print_rows(["", "measured"], (row for own in others for row in own(clips, seconds)))


if __name__ == "__main__":
    main()
