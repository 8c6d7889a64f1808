"""`python -m export`: rebuild or measure the shipped model."""

from pathlib import Path

import click

from .build import build
from .score import as_markdown, score

_FOLDER = click.Path(exists=True, file_okay=False, path_type=Path)
_NEW_FOLDER = click.Path(file_okay=False, path_type=Path)


@click.group(context_settings={"show_default": True})
def main() -> None:
    """DATA holds english/, noise/ and rooms/, each with a manifest.csv."""


@main.command("build")
@click.argument("data", type=_FOLDER)
@click.option("--work", type=_NEW_FOLDER, default="build/light", help="For stages and checkpoints.")
@click.option("--out", type=_NEW_FOLDER, default="models/light")
@click.option("--steps", type=click.IntRange(1), default=11500)
def _build(data: Path, work: Path, out: Path, steps: int) -> None:
    """Train, export, calibrate and measure the light model, and write its card."""
    build(data, work, out, steps)


@main.command("score")
@click.argument("data", type=_FOLDER)
@click.option("--model", type=_FOLDER, default="models/light")
@click.option("--split", type=click.Choice(["test", "validation"]), default="test")
def _score(data: Path, model: Path, split: str) -> None:
    """Print a model's figures."""
    click.echo(as_markdown(score(model, data, split)))


main()
