"""A model folder, loaded: immutable, and shared by every stream."""

import copy
import os
import stat
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np
import onnxruntime

from ..errors import StreamdError
from ..features.backlog import SAMPLE_BYTES
from ..features.layout import COLUMNS, FRAME_RATE
from ..features.table import named
from ..features.utterance import statistics
from .sessions import StatefulSession, open_session, release_free_memory
from .spec import FORMAT_VERSION, Spec

SHIPPED = "default", "light", "open"
_PACKAGE = Path(__file__).parents[1]
_MAX_SPEC_BYTES, _MAX_GRAPH_BYTES = 16 << 20, 2 << 30
_MAX_DIMENSIONS = 1024
_EXPERT_INPUTS = ["samples"], ["frames"], ["statistics"]


class _Versioned(msgspec.Struct):
    format_version: int


class NetworkOutput(NamedTuple):
    speech: np.ndarray  # Probabilities [streams, blocks].
    logits: np.ndarray  # [streams, blocks, members * labels + 1]. The last is `english`, or 0.
    embedding: np.ndarray  # [streams, blocks, dimensions], of which there may be none.
    states: list[np.ndarray]


def _find(name: str | os.PathLike[str]) -> Path:
    if isinstance(name, str) and name in SHIPPED:
        # A wheel holds the models inside the package; a checkout holds them beside it.
        root = _PACKAGE if (_PACKAGE / "models").is_dir() else _PACKAGE.parent
        return root / "models" / name
    if not os.path.isdir(name):
        raise StreamdError(f"no such folder; the shipped models are {', '.join(SHIPPED)}")
    return Path(name)


def _read(folder: Path, name: str, most_bytes: int) -> bytes:
    path = Path(os.path.realpath(folder / name))
    if not path.is_relative_to(os.path.realpath(folder)):
        raise StreamdError(f"{name} is a link out of the folder; put the file itself there")
    if not stat.S_ISREG((found := path.stat()).st_mode) or found.st_size > most_bytes:
        raise StreamdError(f"{name} is not a plain file of at most {most_bytes >> 20} MiB")
    return path.read_bytes()


def read_spec(folder: Path) -> Spec:
    try:
        text = _read(folder, "model.json", _MAX_SPEC_BYTES).decode("utf-8-sig")
        version = msgspec.json.decode(text, type=_Versioned).format_version
        if not 1 <= version <= FORMAT_VERSION:
            raise StreamdError(
                f"it has format {version}, and this streamd reads 1 to {FORMAT_VERSION}"
            )
        return msgspec.json.decode(text, type=Spec)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise StreamdError(f"model.json: {error}") from error


def _check(outputs: Sequence[np.ndarray], shapes: Sequence[tuple[int, ...]], labels: int) -> None:
    if (found := [output.shape for output in outputs]) != shapes:
        raise ValueError(f"outputs of shapes {found} do not fit its input and {labels} labels")
    if not all(output.dtype == np.float32 and np.isfinite(output).all() for output in outputs):
        raise ValueError("its outputs are not finite float32")


def expert_input(kind: str, blocks: Sequence[bytes]) -> np.ndarray:
    """An expert's input of that name, from blocks of float32 samples or else frames."""
    values = np.frombuffer(b"".join(blocks), np.float32)
    if kind == "samples":
        return values
    frames = values.reshape(-1, COLUMNS)
    if kind == "frames":
        return frames
    return np.array(list(statistics(named(frames)).values()), np.float32)


class Model:
    """`name` is that of a shipped model, or a folder. The model is warm once this returns."""

    expert_input = "samples"
    dimensions = 0  # Of the speaker embedding.

    def __init__(self, name: str | os.PathLike[str]) -> None:
        try:
            self.folder = _find(name)
            self.spec = read_spec(self.folder)
            self._open(self.spec.network.file, self._take_network)
            if self.spec.expert:
                self._open(self.spec.expert.file, self._take_expert)
        except OSError as error:
            cause = f"{Path(error.filename).name}: {error.strerror}"
            raise StreamdError(f'cannot load model "{name}": {cause}') from error
        except StreamdError as error:
            raise StreamdError(f'cannot load model "{name}": {error}') from error
        release_free_memory()

    def _open(self, file: str, take: Callable[[onnxruntime.InferenceSession], None]) -> None:
        graph = _read(self.folder, file, _MAX_GRAPH_BYTES)
        try:
            take(open_session(graph))
        except Exception as error:  # ONNX Runtime's errors have no narrower base class.
            raise StreamdError(f"{file}: {' '.join(str(error).split())}") from error

    def _take_network(self, session: onnxruntime.InferenceSession) -> None:
        spec, self._network = self.spec, StatefulSession(session)
        self._members = [member.output for member in spec.members]
        self._english = ["english"] if spec.english and spec.english.network_weight else []
        embedding = ["embedding"] if spec.speakers else []
        self._outputs = ["speech", *self._members, *self._english, *embedding]
        labels, states = len(spec.labels), self.new_states(2)
        frames = np.zeros((2, 3 * spec.features.block_frames, COLUMNS), np.float32)
        outputs, next_states = self._network.run(self._outputs, frames, states)
        for old, new in zip(states, next_states, strict=True):
            if (old.shape, old.dtype) != (new.shape, new.dtype) or not np.isfinite(new).all():
                raise ValueError("its next state is not finite, and of its state's shape and type")
        expected = [(2, 3), *[(2, 3, labels)] * len(spec.members)]
        expected += [(2, 3)] * len(self._english)
        if embedding:
            self.dimensions = outputs[-1].shape[-1]
            if not 0 < self.dimensions <= _MAX_DIMENSIONS:
                raise ValueError(f"its embedding must have 1 to {_MAX_DIMENSIONS} dimensions")
            expected.append((2, 3, self.dimensions))
        _check(outputs, expected, labels)

    def _take_expert(self, session: onnxruntime.InferenceSession) -> None:
        spec, self._expert = self.spec, session
        if (inputs := [port.name for port in session.get_inputs()]) not in _EXPERT_INPUTS:
            raise ValueError(f"its inputs are {inputs}, not samples, frames or statistics alone")
        (self.expert_input,), labels = inputs, len(spec.labels)
        members = [member.output for member in spec.all_members[len(spec.members) :]]
        english = ["english"] if spec.english and spec.english.expert_weight else []
        self._expert_outputs = members + english
        self._no_english = [] if english else [np.zeros(1, np.float32)]
        given = {self.expert_input: expert_input(self.expert_input, self.silent_window())}
        outputs = session.run(self._expert_outputs, given)
        _check(outputs, [(labels,)] * len(members) + [(1,)] * len(english), labels)

    def under(self, spec: Spec) -> Model:
        """The same networks, with other weights or rules."""
        changed = copy.copy(self)
        changed.spec = spec
        return changed

    @property
    def expert_frame_bytes(self) -> int:
        """What the expert takes of each frame: its samples, or else its columns."""
        hop_samples = self.spec.features.rate // FRAME_RATE
        return SAMPLE_BYTES * (hop_samples if self.expert_input == "samples" else COLUMNS)

    def silent_window(self) -> list[bytes]:
        """A whole window for the expert, if there is one."""
        block, expert = self.spec.features.block_frames * self.expert_frame_bytes, self.spec.expert
        return [bytes(block)] * (expert.window_blocks if expert else 0)

    def run_expert(self, blocks: Sequence[bytes]) -> np.ndarray:
        """The expert's logits for these blocks: each member's, and then `english` or 0."""
        given = {self.expert_input: expert_input(self.expert_input, blocks)}
        return np.concatenate(self._expert.run(self._expert_outputs, given) + self._no_english)

    def new_states(self, streams: int) -> list[np.ndarray]:
        return self._network.new_states(streams)

    def run(self, frames: np.ndarray, states: Sequence[np.ndarray]) -> NetworkOutput:
        """`frames` is [streams, frames, COLUMNS], in whole blocks."""
        (speech, *rest), states = self._network.run(self._outputs, frames, states)
        embedding = rest.pop() if self.dimensions else np.empty((*speech.shape, 0), np.float32)
        english = rest.pop() if self._english else np.zeros_like(speech)
        return NetworkOutput(
            speech, np.concatenate([*rest, english[..., None]], 2), embedding, states
        )
