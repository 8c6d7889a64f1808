"""`streamd train`."""

import re
from typing import Any

import click
from click.core import ParameterSource

from .extra import import_export
from .options import PATH, sounds

_RECIPES = {"adapt": ("base",), "distil": ("encoders", "expert", "steps", "licences")}


def _recipe(context: click.Context, asked: str | None) -> str:
    """The recipe that was asked for, or else the one that the options belong to."""
    needed = {
        recipe: option.opts[0]
        for recipe, names in _RECIPES.items()
        for option in context.command.params
        if option.name in names
        and context.get_parameter_source(option.name) is ParameterSource.COMMANDLINE
    }
    recipe = asked or next(iter(needed), "adapt")
    for other, flag in needed.items():
        if other != recipe:
            raise click.UsageError(f"{flag} belongs to the {other} recipe, not to {recipe}")
    return recipe


def _encoder(text: str) -> tuple[str, tuple[int, ...]]:
    if match := re.fullmatch(r"(.+):(\d+(?:,\d+)*)", text):
        return match[1], tuple(map(int, match[2].split(",")))
    return text, ()


@click.command(context_settings={"show_default": True})
@click.argument("source", metavar="MANIFEST", type=PATH)
@click.option("--out", required=True, type=PATH, metavar="DIR", help="The model folder to write.")
@click.option("--name", help="The model's name in messages.  [default: the folder's]")
@click.option("--accent", "accents", multiple=True, metavar="LABEL", help="Keep only these.")
@click.option(
    "--recipe",
    type=click.Choice(list(_RECIPES)),
    help="adapt takes minutes; distil, hours.  [default: adapt, unless an option needs distil]",
)
@click.option("--base", default="default", metavar="NAME_OR_DIR", help="The model to adapt.")
@click.option(
    "--encoder",
    "encoders",
    multiple=True,
    default=["openai/whisper-small:7,9", "openai/whisper-base:4"],
    metavar="NAME_OR_DIR[:LAYERS]",
    help="A Whisper model to distil.",
)
@click.option(
    "--expert",
    type=_encoder,
    metavar="NAME_OR_DIR[:LAYERS]",
    help="A Whisper model to serve beside the distilled network.",
)
@click.option("--steps", type=click.IntRange(1), default=20000, help="Of distilling.")
@click.option(
    "--licence",
    "licences",
    multiple=True,
    metavar="NAME",
    help="Distil from data under these licences alone.",
)
@click.option(
    "--train-only", multiple=True, metavar="CORPUS", help="Hold out none of its speakers."
)
@sounds
@click.option("--about", type=PATH, metavar="FILE.md", help="Text to add to the card.")
@click.option("--work", type=PATH, metavar="DIR", help="Keep the stages and checkpoints here.")
@click.pass_context
def train(context: click.Context, **options: Any) -> None:
    """Train a model on your own accents.

    MANIFEST is a CSV of path, accent and speaker, a Common Voice TSV, or a folder per accent.
    Run the same command again to go on after a kill.
    """
    options["recipe"] = _recipe(context, options["recipe"])
    options["encoders"] = dict(map(_encoder, options["encoders"]))
    options["name"] = (options["name"] or options["out"].resolve().name or "model")[:128]
    module = import_export("train")
    module.train(module.Job(**options))
