"""ONNX Runtime sessions, and the states that a network carries from one call to the next."""

import ctypes
import os
from collections.abc import Sequence

import numpy as np
import onnxruntime

STATES = {"state": np.float32, "history": np.uint8}  # A network has the first, or both.
_FATAL_ONLY = 4


def open_session(graph: bytes) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = _FATAL_ONLY
    # A graph can name other files as its weights. Under this "folder" there are none.
    options.add_session_config_entry(
        "session.model_external_initializers_file_folder_path", os.devnull
    )
    options.add_session_config_entry("session.load_model_format", "ONNX")
    session = onnxruntime.InferenceSession(
        graph, options, ["CPUExecutionProvider"], enable_fallback=0
    )
    session._model_bytes = None  # A copy of the file, which only a fallback would use.
    return session


def release_free_memory() -> None:
    """Loading a graph frees more memory than it keeps, and glibc holds on to that unless asked."""
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)


class StatefulSession:
    """A network with the inputs `frames` and its states, each [streams, a fixed size]."""

    def __init__(self, session: onnxruntime.InferenceSession) -> None:
        shapes = {port.name: port.shape for port in session.get_inputs()}
        if shapes.keys() - {"history"} != {"frames", "state"}:
            raise ValueError(f"its inputs are {list(shapes)}, not frames and state")
        self._session, self._sizes = session, {n: shapes[n][1] for n in STATES if n in shapes}
        self._next = [f"next_{name}" for name in self._sizes]
        self.outputs = [port.name for port in session.get_outputs() if port.name not in self._next]

    def new_states(self, streams: int) -> list[np.ndarray]:
        return [np.zeros((streams, size), STATES[name]) for name, size in self._sizes.items()]

    def run(
        self, outputs: list[str], frames: np.ndarray, states: Sequence[np.ndarray]
    ) -> tuple[list[np.ndarray], list[np.ndarray]]:
        """These outputs, and the next states."""
        inputs = dict(zip(self._sizes, states, strict=True), frames=frames)
        found = self._session.run(outputs + self._next, inputs)
        return found[: len(outputs)], found[len(outputs) :]
