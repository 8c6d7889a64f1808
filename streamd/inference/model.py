"""A model folder, loaded: immutable, and shared by every stream."""

import os
from pathlib import Path

import msgspec
import numpy as np
import onnxruntime

from ..errors import StreamdError
from ..features.layout import COLUMNS
from .spec import FORMAT_VERSION, Spec

_SHIPPED = {"default": "light", "light": "light"}
_PACKAGE = Path(__file__).parents[1]
_FATAL_ONLY = 4


class _Versioned(msgspec.Struct):
    format_version: int


def _find(name: str | os.PathLike[str]) -> Path:
    if isinstance(name, str) and name in _SHIPPED:
        # A wheel holds the models inside the package; a checkout holds them beside it.
        root = _PACKAGE if (_PACKAGE / "models").is_dir() else _PACKAGE.parent
        return root / "models" / _SHIPPED[name]
    if not os.path.isdir(name):
        raise StreamdError(f"no such folder; the shipped models are {' and '.join(_SHIPPED)}")
    return Path(name)


def read_spec(folder: Path) -> Spec:
    try:
        text = (folder / "model.json").read_text(encoding="utf-8-sig")
        version = msgspec.json.decode(text, type=_Versioned).format_version
        if version != FORMAT_VERSION:
            raise StreamdError(f"it has format {version}, and this streamd reads {FORMAT_VERSION}")
        return msgspec.json.decode(text, type=Spec)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise StreamdError(f"model.json: {error}") from error


class Model:
    """`name` is that of a shipped model, or a folder. The model is warm once this returns."""

    def __init__(self, name: str | os.PathLike[str]) -> None:
        try:
            folder = _find(name)
            self.spec = read_spec(folder)
            self.network_path = folder / self.spec.network.file
            self._open(self.network_path.read_bytes())
        except OSError as error:
            cause = f"{Path(error.filename).name}: {error.strerror}"
            raise StreamdError(f'cannot load model "{name}": {cause}') from error
        except StreamdError as error:
            raise StreamdError(f'cannot load model "{name}": {error}') from error

    def _open(self, network: bytes) -> None:
        spec = self.spec
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        options.log_severity_level = _FATAL_ONLY
        self._outputs = ["speech", "next_state", *(member.output for member in spec.members)]
        try:
            self._session = onnxruntime.InferenceSession(network, options, ["CPUExecutionProvider"])
            shapes = {port.name: port.shape for port in self._session.get_inputs()}
            if shapes.keys() != {"frames", "state"}:
                raise ValueError(f"its inputs are {list(shapes)}, not frames and state")
            self._state_size = shapes["state"][1]
            frames = np.zeros((1, spec.features.block_frames, COLUMNS), np.float32)
            speech, evidence, state = self.run(frames, self.new_states(1))
        except Exception as error:  # ONNX Runtime's errors have no narrower base class.
            raise StreamdError(f"{spec.network.file}: {' '.join(str(error).split())}") from error
        found = speech.shape, evidence.shape, state.shape
        if found != ((1, 1), (1, 1, len(spec.labels)), (1, self._state_size)):
            raise StreamdError(
                f"{spec.network.file}: outputs of shapes {found} "
                f"do not fit one block and {len(spec.labels)} labels"
            )
        if not all(np.isfinite(output).all() for output in (speech, evidence, state)):
            raise StreamdError(f"{spec.network.file}: its outputs are not finite")

    def new_states(self, streams: int) -> np.ndarray:
        return np.zeros((streams, self._state_size), np.float32)

    def run(
        self, frames: np.ndarray, states: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """From whole blocks of frames: speech probabilities [streams, blocks], the members' fused
        logits [streams, blocks, labels], and the next states."""
        speech, states, *logits = self._session.run(
            self._outputs, {"frames": frames, "state": states}
        )
        weighted = [m.weight * part for m, part in zip(self.spec.members, logits, strict=True)]
        return speech, sum(weighted[1:], weighted[0]), states
