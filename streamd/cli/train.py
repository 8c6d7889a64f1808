"""`streamd train`."""

import re
from typing import Any

import click
from click.core import ParameterSource

from .extra import import_export
from .options import PATH, sounds

_OWN = "adapt", "distil", "extend"
_NETWORKS, _ENSEMBLES = ("mfcc-rnn", "formant-rnn", "spec-cnn"), ("voting", "templates")
_RECIPES = *_OWN, *_NETWORKS, "svm", *_ENSEMBLES
_RECIPES_OF_OPTIONS = {
    "base": ("adapt", "extend"),
    **dict.fromkeys(("encoders", "steps", "late_encoders", "late_steps"), ("distil",)),
    **dict.fromkeys(("tuned_teacher", "tuned_steps"), ("distil",)),
    **dict.fromkeys(("expert", "expert_steps", "expert_seconds"), ("distil",)),
    **dict.fromkeys(("foreign", "init", "speakers_from", "speaker_steps"), ("distil",)),
    "weights": _OWN,
    "licences": ("distil", *_RECIPES[len(_OWN) :]),
    "epochs": _NETWORKS,
    "groups": ("svm", *_ENSEMBLES),
    "fusion": ("adapt", "distil"),
}
_GROUPS = "f0", "f1", "energy", "mfcc"


def _recipe(context: click.Context, asked: str | None) -> str:
    """The recipe that was asked for, or else the first that the options belong to."""
    allowed = {
        option.opts[0]: _RECIPES_OF_OPTIONS[option.name]
        for option in context.command.params
        if option.name in _RECIPES_OF_OPTIONS
        and context.get_parameter_source(option.name) is ParameterSource.COMMANDLINE
    }
    fitting = (name for name in _OWN if all(name in own for own in allowed.values()))
    recipe = asked or next(fitting, "adapt")
    for flag, own in allowed.items():
        if recipe not in own:
            raise click.UsageError(
                f"{flag} belongs to {', '.join(own)}, and the recipe is {recipe}"
            )
    return recipe


def job_of(context: click.Context) -> Any:
    """The `Job` that the parsed options ask for."""
    options = dict(context.params)
    recipe = options["recipe"] = _recipe(context, options["recipe"])
    if recipe in _ENSEMBLES:
        options["fusion"] = recipe
    if (outputs := options.pop("outputs")) and options["fusion"] == "weighted":
        raise click.UsageError("--outputs belongs to fusion by voting or templates")
    options["crisp"] = outputs == "crisp" if outputs else recipe in _ENSEMBLES
    if options["licences"] and (options["init"] or options["speakers_from"]):
        raise click.UsageError(
            "--licence rules out the weights of other models, and so --init and --speakers-from"
        )
    if options["late_steps"] and not options["late_encoders"]:
        raise click.UsageError(
            "--late-steps are those of a second round, so it needs --late-encoder"
        )
    options["late_steps"] = options["late_steps"] or max(options["steps"] // 2, 1)
    for name in "expert_steps", "speaker_steps":
        if options[name] is None:
            options[name] = options["steps"] // 4
    if options["tuned_steps"] and not options["tuned_teacher"]:
        raise click.UsageError(
            "--tuned-steps are those of a last round, so it needs --tuned-teacher"
        )
    options["tuned_steps"] = options["tuned_steps"] or max(options["steps"] // 4, 1)
    options["weights"] = dict(options["weights"])
    options["groups"] = tuple(group for group in _GROUPS if group in options["groups"])
    for name in "encoders", "late_encoders":
        options[name] = dict(map(_encoder, options[name]))
    options["name"] = (options["name"] or options["out"].resolve().name or "model")[:128]
    return import_export("job").Job(**options)


def _encoder(text: str) -> tuple[str, tuple[int, ...]]:
    if match := re.fullmatch(r"(.+):(\d+(?:,\d+)*)", text):
        return match[1], tuple(map(int, match[2].split(",")))
    return text, ()


def _weight(text: str) -> tuple[str, float]:
    corpus, _, factor = text.rpartition("=")
    if not (corpus and re.fullmatch(r"\d*\.?\d+", factor) and 0.01 <= float(factor) <= 100):
        raise ValueError(f'"{text}" is not CORPUS=FACTOR, with a factor from 0.01 to 100')
    return corpus, float(factor)


@click.command(context_settings={"show_default": True})
@click.argument("sources", metavar="MANIFEST...", nargs=-1, required=True, type=PATH)
@click.option("--out", required=True, type=PATH, metavar="DIR", help="The model folder to write.")
@click.option("--name", help="The model's name in messages.  [default: the folder's]")
@click.option("--accent", "accents", multiple=True, metavar="LABEL", help="Keep only these.")
@click.option(
    "--recipe",
    type=click.Choice(_RECIPES),
    help="adapt gives a model your accents in place of its own, and extend adds them to its own, "
    "in minutes. distil takes hours.  [default: adapt, unless an option needs distil]",
)
@click.option("--base", default="default", metavar="NAME_OR_DIR", help="The model to build on.")
@click.option(
    "--encoder",
    "encoders",
    multiple=True,
    default=["openai/whisper-small:7,9", "openai/whisper-base:4"],
    metavar="NAME_OR_DIR[:LAYERS]",
    help="A Whisper model to distil.",
)
@click.option(
    "--late-encoder",
    "late_encoders",
    multiple=True,
    metavar="NAME_OR_DIR[:LAYERS]",
    help="A Whisper model to distil after those, in a second round.",
)
@click.option(
    "--tuned-teacher",
    type=_encoder,
    metavar="NAME_OR_DIR[:LAYERS]",
    help="A Whisper model to make an expert of, which teaches a last round on augmented audio.",
)
@click.option(
    "--expert",
    type=_encoder,
    metavar="NAME_OR_DIR[:LAYERS]",
    help="A Whisper model to serve beside the distilled network.",
)
@click.option(
    "--expert-seconds",
    type=click.FloatRange(1),
    help="Let the expert process about this much of a speaker's speech, on average.",
)
@click.option("--init", metavar="NAME_OR_DIR", help="Start distilling from this model's network.")
@click.option("--speakers-from", metavar="NAME_OR_DIR", help="Take this model's speaker encoder.")
@click.option(
    "--speaker-steps",
    type=click.IntRange(0),
    help="Of training a speaker encoder; 0 for none.  [default: a quarter of --steps]",
)
@click.option(
    "--weight",
    "weights",
    multiple=True,
    type=_weight,
    metavar="CORPUS=FACTOR",
    help="Count this corpus's speech more or less.",
)
@click.option("--steps", type=click.IntRange(1), default=20000, help="Of distilling.")
@click.option(
    "--late-steps", type=click.IntRange(1), help="Of the second round.  [default: half of --steps]"
)
@click.option(
    "--tuned-steps",
    type=click.IntRange(1),
    help="Under the tuned teacher.  [default: a quarter of --steps]",
)
@click.option(
    "--expert-steps",
    type=click.IntRange(0),
    help="Of tuning an expert or a teacher, in each round.  [default: a quarter of --steps]",
)
@click.option("--epochs", type=click.IntRange(1), default=10, help="Of the studies' networks.")
@click.option(
    "--group",
    "groups",
    multiple=True,
    type=click.Choice(_GROUPS),
    default=_GROUPS,
    help="Statistics for the SVMs.",
)
@click.option(
    "--fusion",
    type=click.Choice(["weighted", *_ENSEMBLES]),
    default="weighted",
    help="How to fuse the members of adapt and distil.",
)
@click.option(
    "--outputs",
    type=click.Choice(["crisp", "soft"]),
    help="What members give to voting or templates.  [default: crisp of SVMs, else soft]",
)
@click.option(
    "--licence",
    "licences",
    multiple=True,
    metavar="NAME",
    help="Train on data under these licences alone.",
)
@click.option(
    "--train-only", multiple=True, metavar="CORPUS", help="Hold out none of its speakers."
)
@click.option("--foreign", type=PATH, metavar="MANIFEST_OR_DIR", help="Speech in other languages.")
@sounds
@click.option("--about", type=PATH, metavar="FILE.md", help="Text to add to the card.")
@click.option("--work", type=PATH, metavar="DIR", help="Keep the stages and checkpoints here.")
@click.option("--measure/--no-measure", default=True, help="Put test figures in the card.")
@click.pass_context
def train(context: click.Context, **_options: Any) -> None:
    """Train a model on your own accents.

    A MANIFEST is a CSV of path, accent and speaker, a Common Voice TSV, or a folder per accent.
    Run the same command again to resume after a kill.
    """
    job = job_of(context)
    import_export("train").train(job)
