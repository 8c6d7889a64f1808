"""A model folder's figures, measured through the streaming engine."""

import copy
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from streamd.engine import Engine
from streamd.events import Decision, End, Event, Posterior
from streamd.inference.model import Model

from .corpus import LABELS, OTHER, RATE, manifest_rows, read_audio, read_clips
from .sounds import recordings
from .trials import WIDE_RATE, Trial, in_room, make_trials, telephone, with_noise

_FREE_SPEECH_MIN_SPEAKERS = 8
_DECISION_SPEECH_S = 4
_NOISE_S = 60


def listen(model: Model, audio: Sequence[np.ndarray], rate: int) -> list[list[Event]]:
    """Each recording's events, all heard as one batch of streams."""
    engine = Engine(model)
    for i, samples in enumerate(audio):
        engine.open(str(i), rate)
        engine.push(str(i), samples)
    events: list[list[Event]] = [[] for _ in audio]
    for event in engine.step():
        events[int(event.stream)].append(event)
    return [own + engine.close(str(i), "ended") for i, own in enumerate(events)]


def top_labels(streams: list[list[Event]]) -> np.ndarray:
    """The top label of each stream's last posterior; empty where no speech was heard."""
    posteriors = [e.posterior or {"": 1} for own in streams for e in own if isinstance(e, End)]
    return np.array([max(posterior, key=posterior.__getitem__) for posterior in posteriors])


def balanced_accuracy(
    truth: np.ndarray, guesses: np.ndarray, labels: Sequence[str] = LABELS
) -> float:
    return float(np.mean([np.mean(guesses[truth == label] == label) for label in labels]))


def _interval(truth: np.ndarray, guesses: np.ndarray) -> str:
    """95%, by resampling speakers within each class."""
    rng = np.random.default_rng(0)
    hits = [guesses[truth == label] == label for label in LABELS]
    means = np.mean([rng.choice(own, (2000, len(own))).mean(1) for own in hits], 0)
    return "95% interval {:.2f}-{:.2f}".format(*np.quantile(means, [0.025, 0.975]))


def _share(flags: Sequence[bool]) -> str:
    return f"{sum(flags) / max(len(flags), 1):.0%} ({sum(flags)} of {len(flags)})"


def _decisions(trials: list[Trial], streams: list[list[Event]]) -> dict[str, str]:
    rows = [
        (trial.accent, own[-1].accent, [e for e in own if isinstance(e, Decision) and e.accent])
        for trial, own in zip(trials, streams, strict=True)
        if own[-1].speech_s >= _DECISION_SPEECH_S
    ]
    known = [row for row in rows if row[0] != OTHER]
    firsts = [(truth, made[0]) for truth, _, made in known if made]
    wait_s = np.median([first.speech_s for _, first in firsts])
    return {
        "Speakers with a standing decision at the end": _share([bool(end) for _, end, _ in known]),
        "Standing decisions that are right": _share(
            [end == truth for truth, end, _ in known if end]
        ),
        "First decisions that are right": _share(
            [first.accent == truth for truth, first in firsts]
        ),
        "Median speech before the first decision": f"{wait_s:.1f} s",
        "Speakers given two different accents in turn": _share(
            [len({e.accent for e in made}) > 1 for *_, made in known]
        ),
        "Speakers outside the classes who get an accent": _share(
            [bool(end) for truth, end, _ in rows if truth == OTHER]
        ),
    }


def _non_speech(model: Model, noises: list[np.ndarray]) -> dict[str, str]:
    streams = listen(model, [telephone(np.resize(n, _NOISE_S * WIDE_RATE)) for n in noises], RATE)
    return {
        f"Noises and music, looped to {_NOISE_S} s, that get a {kind.kind}": _share(
            [any(isinstance(event, kind) for event in own) for own in streams]
        )
        for kind in (Posterior, Decision)
    }


def voiceless_noises(data: Path, split: str) -> list[np.ndarray]:
    rows = [
        r for r in manifest_rows(data / "noise") if r["split"] == split and not r["human_voice"]
    ]
    return [read_audio(data / "noise" / row["path"], WIDE_RATE) for row in rows]


def score(folder: Path, data: Path, split: str = "test") -> dict[str, dict[str, str]]:
    """Tables of figures, by title. Validation speakers are heard with training noises and rooms."""
    model, trials = Model(folder), make_trials(read_clips(data, split))
    sounds = "test" if split == "test" else "train"
    noises, rooms = voiceless_noises(data, sounds), recordings(data / "rooms", sounds, WIDE_RATE)
    truth, wide = np.array([trial.accent for trial in trials]), [trial.samples for trial in trials]
    calls = [telephone(samples) for samples in wide]
    streams = listen(model, calls, RATE)
    guesses = top_labels(streams)

    def accuracy(audio: list[np.ndarray], rate: int = RATE, by: Model = model) -> str:
        return f"{balanced_accuracy(truth, top_labels(listen(by, audio, rate))):.3f}"

    free = np.array([trial.free_speech for trial in trials])
    common = [label for label in LABELS if sum(truth[free] == label) >= _FREE_SPEECH_MIN_SPEAKERS]
    noisy = [with_noise(x, noises[i % len(noises)], 10) for i, x in enumerate(wide)]
    echoing = [in_room(x, rooms[i % len(rooms)]) for i, x in enumerate(wide)]
    headline = f"**{balanced_accuracy(truth, guesses):.3f}** ({_interval(truth, guesses)})"
    free_accuracy = balanced_accuracy(truth[free], guesses[free], common)
    accuracies = {
        f"Telephone band, {sum(truth != OTHER)} speakers": headline,
        "First 4 s of audio": accuracy([call[: 4 * RATE] for call in calls]),
        f"Free speech, {len(common)} classes": f"{free_accuracy:.3f}",
        "Wideband": accuracy(wide, WIDE_RATE),
        "Noise at 10 dB SNR": accuracy([telephone(x) for x in noisy]),
        "Small rooms": accuracy([telephone(x) for x in echoing]),
    }
    for member in model.spec.members:
        alone = copy.copy(model)
        weight = sum(other.weight for other in model.spec.members)
        alone.spec = replace(
            model.spec,
            members=tuple(replace(m, weight=weight * (m is member)) for m in model.spec.members),
        )
        accuracies[f"The `{member.output}` member alone"] = accuracy(calls, by=alone)
    return {
        "Balanced accuracy": accuracies,
        "Recall": {
            f"`{label}`": _share(list(guesses[truth == label] == label)) for label in LABELS
        },
        f"Decisions, on trials with {_DECISION_SPEECH_S} s of speech or more": _decisions(
            trials, streams
        ),
        "Sounds without a voice": _non_speech(model, noises),
    }


def as_markdown(tables: dict[str, dict[str, str]]) -> str:
    return "\n".join(
        f"| {title} | |\n| --- | --- |\n"
        + "".join(f"| {name} | {value} |\n" for name, value in rows.items())
        for title, rows in tables.items()
    )
