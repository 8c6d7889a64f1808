"""How a model was trained, as a paragraph for its card."""

from collections.abc import Iterator

from ..evaluation.card import escaped
from ..job import Job
from ..studies.recipes import METHODS


def _whisper(name: str, layers: tuple[int, ...]) -> str:
    return escaped(name) + (f" (layers {', '.join(map(str, layers))})" if layers else "")


def _teachers(encoders: dict[str, tuple[int, ...]]) -> str:
    return " and ".join(_whisper(*teacher) for teacher in encoders.items())


def _expert(job: Job, whisper: tuple[str, tuple[int, ...]]) -> str:
    steps = f"{job.expert_steps:,} steps" + " in each round" * bool(job.late_encoders)
    tuned = f", tuned for {steps}" * bool(job.expert_steps)
    return f"{_whisper(*whisper)}{tuned}, under linear heads"


def _recipe(job: Job) -> str:
    if job.recipe == "adapt":
        return (
            "Adapted: the accent heads are new, and the other weights are the base model's. "
            "Calibrated by cross-validation over the training speakers."
        )
    if job.recipe == "extend":
        return "Extended: the added accents' logits are new, and all else is the base model's."
    if method := METHODS.get(job.recipe):
        groups = f" ({', '.join(job.groups)})" if method.input == "statistics" else ""
        return (
            f"{method.about}{groups}, from no earlier weights. A small network finds the speech, "
            "taught by Silero VAD's labels. Calibrated on held-out training speakers."
        )
    return " ".join(_distilled(job))


def _distilled(job: Job) -> Iterator[str]:
    start = "an earlier model's weights" if job.init else "random weights"
    yield f"The network is distilled from {_teachers(job.encoders)} for {job.steps:,} steps,"
    yield f"from {start}. Its speech labels are model-labelled, by Silero VAD."
    if job.late_encoders:
        yield f"In a second round of {job.late_steps:,} steps, the teacher is"
        yield f"{_teachers(job.late_encoders)}. The two rounds' weights are averaged."
    if job.tuned_teacher:
        yield f"In a last round of {job.tuned_steps:,} steps, the teacher is given the"
        yield f"same augmented audio as the network, and is {_expert(job, job.tuned_teacher)}."
    if job.weights:
        factors = ", ".join(f"{escaped(name)} {factor:g}" for name, factor in job.weights.items())
        yield f"Corpora have a weight of 1, but for {factors}."
    if job.speakers_from:
        yield "The speaker encoder is another model's, which the licence names."
    elif job.speaker_steps:
        yield f"The speaker encoder is trained for {job.speaker_steps:,} steps."
    if job.expert:
        yield f"The expert is {_expert(job, job.expert)}."
    yield "Calibrated on held-out training speakers."


def describe_recipe(job: Job) -> str:
    outputs = "crisp" if job.crisp else "soft"
    rule = f" The members' {outputs} outputs are fused by {job.fusion}."
    return _recipe(job) + rule * (job.fusion != "weighted")
