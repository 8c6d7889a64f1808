"""What adding an accent costs a model's own accents.

Usage: python -m benchmarks.extend DATA [--split validation] MODEL:ACCENT...

If the model has the accent, its logits and class statistics are first taken out.
"""

import csv
import subprocess
import tempfile
from pathlib import Path

import click
import numpy as np
import torch
from msgspec.structs import replace
from support import STREAMD

from export.data.manifest import read_corpus
from export.data.selection import hold_out
from export.data.trials import listen, make_trials, telephone
from export.fitting import Head
from export.packaging import to_onnx
from export.packaging.folder import write_folder
from export.recipes.base import Base
from export.training import class_statistics
from streamd.engine.engine import Engine
from streamd.inference.model import Model

from .timing import print_rows


def without(model, accent, folder):
    kept = [i for i, label in enumerate(model.spec.labels) if label != accent]
    base, statistics = Base(model), {}
    heads = {name: Head(own.matrix[:, kept], own.bias[kept]) for name, own in base.heads().items()}
    for member in heads:
        own = class_statistics.read(model.folder, member)
        groups = np.isin(own.accents, kept)
        accents = torch.searchsorted(torch.tensor(kept), own.accents[groups])
        statistics[member] = own._replace(accents=accents, means=own.means[groups])
    spec, (served, expert) = model.spec, base.with_heads(heads)
    fusion = replace(spec.fusion, bias=tuple(spec.fusion.bias[i] for i in kept))
    spec = replace(spec, labels=tuple(spec.labels[i] for i in kept), fusion=fusion)
    files = {class_statistics.FILE: class_statistics.encode(statistics)}
    write_folder(folder, spec, to_onnx.export(served), files, expert)
    return Model(folder)


def recalls(model, trials):
    engine, right = Engine(model), {}
    for trial in trials:
        if (accent := trial.clip.accent) in model.spec.labels:
            posterior = listen(engine, [telephone(trial.samples)])[0][-1].posterior or {}
            right.setdefault(accent, []).append(
                max(posterior, key=posterior.get, default="") == accent
            )
    return {accent: np.mean(own) for accent, own in right.items()}


def row(name, accent, clips, trials, folder):
    before = recalls(base := without(Model(name), accent, folder / "base"), trials)
    own = [clip for clip in clips if (clip.accent, clip.split) == (accent, "train")]
    with open(manifest := folder / "added.csv", "w", newline="") as file:
        rows = [(clip.path.resolve(), accent, clip.speaker) for clip in own]
        csv.writer(file).writerows([("path", "accent", "speaker"), *rows])
    options = "--recipe", "extend", "--base", base.folder, "--no-measure", "--out", folder / "new"
    subprocess.run([*STREAMD, "train", manifest, *options], check=True)
    after = recalls(Model(folder / "new"), trials)
    others = (np.mean([found[label] for label in before]) for found in (before, after))
    return [f"`{name}`", accent, *(f"{share:.3f}" for share in (after[accent], *others))]


@click.command()
@click.argument("data", type=click.Path(path_type=Path))
@click.argument("cases", nargs=-1, required=True)
@click.option("--split", type=click.Choice(["test", "validation"]), default="test")
def main(data, cases, split):
    clips = hold_out(
        read_corpus(data / "english/manifest.csv"), "validation", 8, ["common_voice_2017"]
    )
    trials = list(make_trials([clip for clip in clips if clip.split == split]))
    with tempfile.TemporaryDirectory() as folder:
        rows = [row(*case.split(":"), clips, trials, Path(folder)) for case in cases]
    print_rows(["model", "added", "its recall", "the others' mean recall before", "after"], rows)


if __name__ == "__main__":
    main()
