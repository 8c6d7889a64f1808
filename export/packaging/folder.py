"""Writing model folders."""

import hashlib
import os
import tempfile
from pathlib import Path

import msgspec
from msgspec.structs import replace

from streamd.errors import StreamdError
from streamd.features.layout import FRAME_RATE
from streamd.inference import spec as form
from streamd.inference.model import Model, read_spec

from ..data.audio import RATE
from ..nets.network import BLOCK_FRAMES, DELAY_STEPS, MEMBERS, STEP_FRAMES

CARD = "README.md"
_GRAPH = "{}-{}.onnx"
_FIRST_BLOCKS, _WINDOW_BLOCKS = 10, 15
WINDOW_SAMPLES = _WINDOW_BLOCKS * BLOCK_FRAMES * RATE // FRAME_RATE
_EXPERT = form.Expert(
    *("expert.onnx", _FIRST_BLOCKS, _WINDOW_BLOCKS),
    weight=1.0,
    worth=3.0,
    rest_above=0.9,
    schedule=form.Schedule(),
)


def uncalibrated(name: str, labels: tuple[str, ...], licence: str) -> form.Spec:
    """Of a model with the network's two members alone."""
    return form.Spec(
        format_version=form.FORMAT_VERSION,
        name=name,
        labels=labels,
        features=form.Features(rate=RATE, block_frames=BLOCK_FRAMES),
        network=form.NetworkFile(file="network.onnx", delay_frames=DELAY_STEPS * STEP_FRAMES),
        members=tuple(form.Member(member, 1 / len(MEMBERS)) for member in MEMBERS),
        fusion=form.Fusion(bias=(0.0,) * len(labels), doubt_s=1.0, fade_s=12.0, saturation_s=4.0),
        thresholds=form.Thresholds(
            speech_start=0.9,
            speech_continue=0.5,
            min_speech_s=2.0,
            decide=0.8,
            keep=0.55,
            unknown_after_s=8.0,
        ),
        licence=licence,
        gate=form.Gate(),
    )


def with_members(spec: form.Spec, expert: bool, english: bool, speakers: bool) -> form.Spec:
    """`spec` with uncalibrated sections for these optional outputs."""
    return replace(
        spec,
        expert=_EXPERT if expert else None,
        english=form.English(network_weight=1, expert_weight=float(expert)) if english else None,
        speakers=form.Speakers() if speakers else None,
    )


def replaced_graphs(folder: Path) -> list[str]:
    """The ONNX files of the model in `folder`. Refuses a folder that holds anything else."""
    # A first write that was killed may have left some.
    others = set(folder.glob("[!.]*")) - set(folder.glob(_GRAPH.format("*", "[0-9a-f]" * 8)))
    if not others and not folder.is_file():
        return []
    try:
        return read_spec(folder).files
    except (OSError, StreamdError) as error:
        raise StreamdError(
            f'cannot write to "{folder}": it is neither empty nor a model'
        ) from error


def _write(path: Path, data: bytes) -> None:
    partial = path.with_name(f".{path.name}.partial")
    with open(partial, "wb") as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())
    partial.replace(path)


def _write_graph(folder: Path, kind: str, graph: bytes) -> str:
    _write(folder / (name := _GRAPH.format(kind, hashlib.sha256(graph).hexdigest()[:8])), graph)
    return name


def write_folder(
    folder: Path, spec: form.Spec, network: bytes, files: dict[str, bytes], expert: bytes = b""
) -> None:
    """At every moment, `model.json` names whole ONNX files, and those that it was fitted to.

    `files` are further ones, by name. An empty one is removed.
    """
    old = replaced_graphs(folder)
    folder.mkdir(parents=True, exist_ok=True)
    spec = replace(
        spec,
        network=replace(spec.network, file=_write_graph(folder, "network", network)),
        expert=spec.expert and replace(spec.expert, file=_write_graph(folder, "expert", expert)),
    )
    _write(folder / "model.json", msgspec.json.format(msgspec.json.encode(spec)) + b"\n")
    for name, data in files.items():
        _write(folder / name, data) if data else (folder / name).unlink(missing_ok=True)
    for name in set(old) - set(spec.files):
        (folder / name).unlink(missing_ok=True)


def opened(spec: form.Spec, network: bytes, expert: bytes) -> Model:
    """The model that these would make."""
    with tempfile.TemporaryDirectory() as folder:
        write_folder(Path(folder), spec, network, {}, expert)
        return Model(folder)
