"""`streamd classify`."""

import json
import logging
import os
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

import click

from ..errors import StreamdError, printable

if TYPE_CHECKING:
    from ..events import End

_log = logging.getLogger(__name__)


def _audio_files(path: str, fail: Callable[[object], None]) -> Iterator[str]:
    """`path` itself, or the audio files under it in order of name, less hidden ones."""
    from ..sources.files import SUFFIXES

    if not os.path.isdir(path):
        yield path
        return
    found = False
    walk = os.walk(path, onerror=lambda e: fail(f'cannot read "{e.filename}": {e.strerror}'))
    for folder, folders, names in walk:
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        for name in sorted(names):
            if not name.startswith(".") and os.path.splitext(name)[1].lower() in SUFFIXES:
                found = True
                yield os.path.join(folder, name)
    if not found:
        fail(f'no audio files in "{path}"')


def _as_json(path: str, end: "End") -> str:
    fields = {name: getattr(end, name) for name in ("accent", "state", "posterior", "speech_s")}
    return json.dumps({"path": path} | fields)


def _as_text(path: str, end: "End") -> str:
    if not end.posterior:
        return printable(f"{path}: no speech")
    ranked = sorted(end.posterior.items(), key=lambda item: -item[1])[:3]
    odds = ", ".join(f"{label} {probability:.2f}" for label, probability in ranked)
    return printable(
        f"{path}: {end.accent or 'undecided'} ({odds}; {end.speech_s:.1f} s of speech)"
    )


@click.command()
@click.argument("paths", metavar="FILE_OR_DIR...", nargs=-1, required=True)
@click.option(
    "--model", default="default", metavar="NAME_OR_DIR", help="default, light or a model folder."
)
@click.option(
    "--seconds", type=float, metavar="N", help="Hear only the first N seconds of each file."
)
@click.option("--json", "as_json", is_flag=True, help="Print a JSON object a line.")
def classify(paths: tuple[str, ...], model: str, seconds: float | None, as_json: bool) -> int:
    """Name the accent in each audio file."""
    if seconds is not None and not seconds > 0:
        raise click.BadParameter("it must be above 0", param_hint="--seconds")

    from ..classifier import Classifier

    classifier, describe, status = Classifier(model), _as_json if as_json else _as_text, 0

    def fail(error: object) -> None:
        nonlocal status
        _log.error(error)
        status = 1

    for path in paths:
        for file in _audio_files(path, fail):
            try:
                click.echo(describe(file, classifier.classify(file, seconds)))
            except StreamdError as error:
                fail(error)
    return status
