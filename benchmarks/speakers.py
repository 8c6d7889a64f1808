"""Speaker tracking in two-person calls, beside Resemblyzer with clustering.

Usage: python -m benchmarks.speakers DATA [--split validation] [--model NAME]... [--peer]

The peer needs `pip install --no-deps resemblyzer`.
Tune on `--split validation` alone.
"""

import sys
import time
import types
from collections import defaultdict
from functools import partial
from itertools import islice
from pathlib import Path
from unittest import mock

import click
import numpy as np
import silero_vad
import soxr
import torch
from sklearn.cluster import AgglomerativeClustering

from export.augment.channels import in_room
from export.augment.codecs import through_codec
from export.calibration.conversations import (
    Turn,
    converse,
    count_speakers,
    diarisation_errors,
    pairs,
    turns_of,
    voices_of,
)
from export.data.audio import RATE, mu_law, read_audio
from export.data.manifest import read_corpus, read_sounds
from export.data.selection import hold_out
from export.data.trials import WIDE_RATE, make_trials
from streamd.engine.engine import Engine
from streamd.inference.model import Model

from .timing import print_rows

ECHO_GAIN, ECHO_S = 0.25, 0.12
SCORED_S, COLLAR_S = 0.05, 0.25
PEER, PEER_CALLS, PEER_WINDOWS_PER_S, PEER_WINDOW_S = "Resemblyzer", 12, 2, 1.6


def with_echo(channels):
    delayed = np.pad(channels[:, ::-1], ((round(ECHO_S * RATE), 0), (0, 0)))[: len(channels)]
    return mu_law(channels + ECHO_GAIN * delayed)


# Whether there are pauses, and what the engine is given of the two channels and a room.
CONDITIONS = {
    "mono, no pauses": (False, lambda x, _: mu_law(x.sum(1))),
    "mono, pauses": (True, lambda x, _: mu_law(x.sum(1))),
    "mono, one room and GSM": (True, lambda x, room: through_codec("GSM", in_room(x.sum(1), room))),
    "a channel each": (True, lambda x, _: mu_law(x)),
    "a channel each, with echo": (True, lambda x, _: with_echo(x)),
}


def read_voices(data, split):
    clips = read_corpus(data / "english/manifest.csv"), read_corpus(data / "calls/manifest.csv")
    paragraph, calls = (
        [c for c in hold_out(own, "validation", 8, ["common_voice_2017"]) if c.split == split]
        for own in clips
    )
    paragraph = [clip for clip in paragraph if clip.corpus == "accent_archive"]
    return {"paragraph": voices_of(make_trials(paragraph)), "calls": voices_of(make_trials(calls))}


class Reference:
    """Where Silero VAD finds speech in each clean voice."""

    def __init__(self):
        self._vad, self._found = silero_vad.load_silero_vad(sequence=True), {}

    def speech(self, voice):
        if (name := voice.clip.speaker) not in self._found:
            chances = np.ravel(
                self._vad.audio_forward(soxr.resample(voice.samples, RATE, WIDE_RATE))
            )
            self._found[name] = np.resize((chances > 0.5).repeat(256), len(voice.samples))
        return self._found[name]

    def times_s(self, one, other, pauses, seed):
        """The moments to score: all speech and all pauses between turns, but for a collar."""
        call = converse(self.speech(one), self.speech(other), pauses, seed)
        times_s = np.arange(0, len(call.channels) / RATE - SCORED_S, SCORED_S)
        edges_s = np.ravel([(turn.start_s, turn.end_s) for turn in call.turns])
        between = np.searchsorted(edges_s, times_s, "right") % 2 == 0
        speech = call.channels.any(1)[(times_s * RATE).astype(int)]
        clear = np.abs(times_s[:, None] - edges_s).min(1) > COLLAR_S
        return times_s[(speech | between) & clear], times_s[speech]


class Peer:
    """It sees the whole call, and is told where the speech is and that there are two people."""

    def __init__(self):
        sys.modules.setdefault("webrtcvad", types.ModuleType("webrtcvad"))  # Imported, not used.
        from resemblyzer import VoiceEncoder

        # Its weights are an old pickle inside the package, so they are trusted as its code is.
        with mock.patch("torch.load", partial(torch.load, weights_only=False)):
            self._encoder = VoiceEncoder("cpu", verbose=False)

    def turns(self, samples, speech_s):
        starts = (speech_s * RATE).astype(int)
        speech = samples[(starts[:, None] + np.arange(round(SCORED_S * RATE))).ravel()]
        wide = soxr.resample(speech, RATE, WIDE_RATE)
        _, embeddings, _ = self._encoder.embed_utterance(wide, True, PEER_WINDOWS_PER_S)
        labels = AgglomerativeClustering(2).fit_predict(embeddings)
        windows = (np.arange(len(speech_s)) * SCORED_S - PEER_WINDOW_S / 2) * PEER_WINDOWS_PER_S
        nearest = labels[windows.round().astype(int).clip(0, len(labels) - 1)]
        half_s = SCORED_S / 2
        return [
            Turn(at - half_s, at + half_s, own) for at, own in zip(speech_s, nearest, strict=True)
        ]


def events_of(engine, samples):
    engine.open("call", RATE, recording=True)
    engine.push("call", samples)
    return engine.close("call", "ended")


def top(posterior):
    return posterior and max(posterior, key=posterior.get)


def share(flags):
    return f"{np.mean(flags):.0%} of {len(flags)}" if len(flags) else "-"


def following_s(engine, one, other, reference):
    """From the first word of `other`, which follows the last of `one`, to their decision."""
    first = one.samples[: np.flatnonzero(reference.speech(one))[-1]]
    second = other.samples[np.flatnonzero(reference.speech(other))[0] :]
    events = events_of(engine, mu_law(np.r_[first, second]))[:-1]
    later_s = (e.audio_s - len(first) / RATE for e in events if e.accent == other.clip.accent)
    return next((seconds for seconds in later_s if seconds > 0), np.inf)


def right_alone(engine, voices):
    """Seeds and pairs of different accents, each decided correctly on their part of the call."""
    for seed, pair in enumerate(pairs(voices, np.random.default_rng(0))):
        if pair[0].clip.accent != pair[1].clip.accent:
            turns = converse(pair[0].samples, pair[1].samples, False, seed).turns
            said_s = (sum(t.end_s - t.start_s for t in turns[own::2]) for own in (0, 1))
            if all(
                events_of(engine, mu_law(voice.samples[: round(s * RATE)]))[-1].accent
                == voice.clip.accent
                for voice, s in zip(pair, said_s, strict=True)
            ):
                yield seed, *pair


def measure(model, voices, count, rooms, reference, peer):
    """Rows for accents and speakers; each condition's errors; and each system's cost."""
    engine, untracked = Engine(model), Engine(model, speakers=False)
    voices = [voice for voice in voices if voice.clip.accent in model.spec.labels]
    on, off = ([events_of(e, mu_law(v.samples))[-1] for v in voices] for e in (engine, untracked))
    truth = [voice.clip.accent for voice in voices]
    right = [
        voice for voice, end in zip(voices, off, strict=True) if end.accent == voice.clip.accent
    ]
    chosen, rows = list(islice(right_alone(untracked, right), count)), {}
    errors, costs = defaultdict(lambda: np.zeros(2)), defaultdict(lambda: np.zeros(2))
    for name, (pauses, transmit) in CONDITIONS.items():
        both, likeliest = [], []
        for i, (seed, one, other) in enumerate(chosen):
            call = converse(one.samples, other.samples, pauses, seed)
            samples = transmit(call.channels, rooms[i % len(rooms)])
            times_s, speech_s = reference.times_s(one, other, pauses, seed)
            started_s = time.process_time()
            end = events_of(engine, samples)[-1]
            found = {model.spec.name: (turns_of(end), time.process_time() - started_s)}
            if peer and samples.ndim == 1 and i < PEER_CALLS:
                started_s = time.process_time()
                found[PEER] = peer.turns(samples, speech_s), time.process_time() - started_s
            for system, (turns, cost_s) in found.items():
                errors[system, name] += diarisation_errors(call.turns, turns, times_s)
                costs[system] += np.array([cost_s, len(samples) / RATE]) * (samples.ndim == 1)
            accents = {one.clip.accent, other.clip.accent}
            both.append(accents <= {own["accent"] for own in end.speakers})
            likeliest.append(accents <= {top(own["posterior"]) for own in end.speakers})
        rows[f"Both accents decided; likeliest: {name}"] = (
            f"{np.mean(both):.0%}; {share(likeliest)}"
        )
    rows["A lone speaker split into two"] = share([count_speakers(end) > 1 for end in on])
    delays_s = [following_s(engine, one, other, reference) for _, one, other in chosen]
    rows["Median audio until the decision follows"] = f"{np.median(delays_s):.1f} s"
    for title, ends in ("on", on), ("off", off):
        rows[f"Lone speakers right, tracking {title}"] = (
            f"{np.mean(np.array([top(end.posterior) for end in ends]) == truth):.1%}"
        )
    return rows, errors, costs


@click.command()
@click.argument("data", type=click.Path(path_type=Path))
@click.option("--split", type=click.Choice(["test", "validation"]), default="test")
@click.option("--model", "names", multiple=True, default=["default", "light"])
@click.option("--calls", default=40, help="For each set and condition.")
@click.option("--peer", is_flag=True)
def main(data, split, names, calls, peer):
    reference, peer = Reference(), peer and Peer()
    torch.set_num_threads(1)
    sounds = read_sounds(data / "rooms/manifest.csv", "test" if split == "test" else "train")
    rooms, columns, rates, costs = [read_audio(room.path) for room in sounds], {}, {}, {}
    for corpus, voices in read_voices(data, split).items():
        for name in names:
            model, own_peer = Model(name), peer if name == names[0] else None
            rows, errors, spent = measure(model, voices, calls, rooms, reference, own_peer)
            columns[f"`{model.spec.name}`, {corpus}"] = rows
            for (system, condition), (wrong, total) in errors.items():
                rates.setdefault(f"{system}, {corpus}", {})[condition] = f"{wrong / total:.1%}"
                costs[f"{system}, {corpus}"] = f"{1000 * spent[system][0] / spent[system][1]:.2f}"
    print_rows(["", *columns], [[row, *(own[row] for own in columns.values())] for row in rows])
    table = [[name, *(own.get(name, "") for own in rates.values())] for name in CONDITIONS]
    print()
    print_rows(
        ["Diarisation error rate", *rates], [*table, ["CPU ms per second, mono", *costs.values()]]
    )


if __name__ == "__main__":
    main()
