"""The accuracy peer: a linear head on frozen whisper-small, scored on the shipped models' trials.

Usage: python -m benchmarks.accuracy_peer MANIFEST... [--out scripts/peer.json]
"""

import math
from pathlib import Path

import click
import msgspec
import numpy as np
import soxr
import torch
import transformers

from export.compute import PRECISION
from export.data.audio import RATE, progress
from export.data.manifest import grouped, read_corpus
from export.data.selection import labels_of
from export.data.trials import MAX_S, WIDE_RATE, joined, telephone, trial_clips
from export.evaluation import figures
from export.evaluation.card import Peer
from export.evaluation.metrics import cells
from export.evaluation.outcomes import Guess, Outcome
from export.evaluation.plan import corpus_of, make_plan
from export.evaluation.runner import BACKWARDS, FIRST_4_S
from export.fitting import balanced_weights, fit_head

from .timing import print_rows

ENCODER, LAYERS = "openai/whisper-small", (7, 9)
WINDOW_S, POSITIONS_PER_S = 4, 50
TRAINING_S = 60  # The most from one speaker.
WEIGHT_DECAY = 0.03
ACCURACIES = "first_utterance", "speakers", FIRST_4_S, "free_speech", BACKWARDS
ABOUT = (
    "The peer is a linear head on frozen whisper-small, fitted on the labelled training speakers "
    "and scored on the same test speakers, with all their accents, by benchmarks/accuracy_peer.py."
)


class Embedder:
    """The mean and deviation of two middle layers, for each window of a call."""

    def __init__(self):
        self._to_mel = transformers.WhisperFeatureExtractor.from_pretrained(ENCODER)
        encoder = transformers.WhisperModel.from_pretrained(ENCODER).encoder.to(PRECISION)
        # With its position table cut to the window, the encoder needs no padding to 30 s.
        positions = encoder.config.max_source_positions = WINDOW_S * POSITIONS_PER_S
        table = encoder.embed_positions.weight[:positions]
        encoder.embed_positions = torch.nn.Embedding.from_pretrained(table)
        encoder.layers, encoder.layer_norm = encoder.layers[: max(LAYERS)], torch.nn.Identity()
        self._encoder = encoder.eval()

    @torch.no_grad()
    def __call__(self, call):
        samples, size = soxr.resample(call, RATE, WIDE_RATE), WINDOW_S * WIDE_RATE
        samples = np.resize(samples, max(len(samples), size))
        starts = np.linspace(0, len(samples) - size, math.ceil(len(samples) / size)).astype(int)
        windows = [samples[start : start + size] for start in starts]
        mel = self._to_mel(windows, sampling_rate=WIDE_RATE, max_length=size, return_tensors="pt")
        found = self._encoder(mel.input_features.to(PRECISION), output_hidden_states=True)
        hidden = torch.cat([found.hidden_states[layer].float() for layer in LAYERS], -1)
        return torch.cat([hidden.mean(1), hidden.std(1)], -1)


def fitted(embed, clips, labels):
    """The head's matrix and bias."""
    rows, accents, speakers = [], [], []
    for number, own in enumerate(progress(trial_clips(clips, "speaker"), "fitting")):
        rows.append(embed(telephone(joined(own, TRAINING_S))))
        accents += [labels.index(own[0].accent)] * len(rows[-1])
        speakers += [number] * len(rows[-1])
    targets = torch.eye(len(labels))[accents]
    weights = balanced_weights(np.array(accents), np.array(speakers))
    return fit_head(torch.cat(rows), targets, weights, WEIGHT_DECAY)


def first_speakers(clips, count):
    groups = (
        own
        for part in grouped(clips, "source").values()
        for own in grouped(part, "accent").values()
    )
    return [c for own in groups for trial in trial_clips(own, "speaker")[:count] for c in trial]


@click.command()
@click.argument("sources", nargs=-1, required=True, type=click.Path(path_type=Path))
@click.option("--speakers", type=int, help="Of each accent and manifest, for a quick check.")
@click.option("--out", type=click.Path(path_type=Path), help="For `streamd evaluate --peer`.")
def main(sources, speakers, out):
    labels = labels_of(clips := read_corpus(*sources))
    train, test = (
        first_speakers([c for c in clips if c.accent in labels and c.split == split], speakers)
        for split in ("train", "test")
    )
    embed, plan = Embedder(), make_plan(test, {label: label for label in labels}, 0)
    matrix, bias = fitted(embed, train, labels)

    def top(call, among=labels):
        logits = (embed(call) @ matrix + bias).mean(0)
        return max(among, key=lambda label: logits[labels.index(label)])

    def outcome(trial, is_utterance):
        clip, call = trial[0], telephone(joined(trial, MAX_S))
        found = Outcome(clip, clip.accent, 0, Guess(top(call), 1), {}, [], None)
        if not is_utterance:
            found.variants[FIRST_4_S] = top(call[: 4 * RATE])
        elif clip in plan.headline and (among := plan.backwards.get(corpus_of(clip))):
            found.variants[BACKWARDS] = top(call[::-1].copy(), among)
        return found

    whole = [outcome(trial, False) for trial in progress(plan.speakers, "speakers")]
    utterances = [outcome(trial, True) for trial in progress(plan.utterances, "utterances")]
    summary = figures.tables(plan, whole, utterances, [], {})["summary"].figures
    found = {key: summary[key] for key in ACCURACIES if key in summary}
    print_rows(
        ["", "", "95% interval", "trials"], [[f.title, *map(str, cells(f))] for f in found.values()]
    )
    if out:
        peer = Peer("the peer", ABOUT, {key: round(f.value, 3) for key, f in found.items()})
        out.write_bytes(msgspec.json.format(msgspec.json.encode(peer)) + b"\n")


if __name__ == "__main__":
    main()
