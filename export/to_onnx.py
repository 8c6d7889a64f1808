"""The network as the ONNX file that the engine runs, checked against torch."""

import copy
import io
import warnings

import numpy as np
import onnx
import onnxruntime
import torch
from onnx import helper, numpy_helper
from torch import Tensor, nn

from streamd.features.layout import COLUMNS

from .network import MEMBERS, STEP_FRAMES, Network

BLOCK_FRAMES = 20
_HALVED_FROM = 4096  # Tensors this large are stored as float16, and widened when loaded.
_TOLERANCE = 2e-3


class Served(nn.Module):
    """The network with the engine's interface: one flat state, and one answer per block."""

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = copy.deepcopy(network).requires_grad_(False)
        for weights in self.network.parameters():
            if weights.numel() >= _HALVED_FROM:
                weights.copy_(weights.half())
        self._shapes = [part.shape[1:] for part in network.new_state(1)]
        self._sizes = [shape.numel() for shape in self._shapes]
        self.eval()

    def new_state(self, streams: int) -> Tensor:
        return torch.zeros(streams, sum(self._sizes))

    def forward(self, frames: Tensor, state: Tensor) -> tuple[Tensor, ...]:
        parts = zip(state.split(self._sizes, 1), self._shapes, strict=True)
        output = self.network(frames, [part.reshape(-1, *shape) for part, shape in parts])
        blocks = frames.shape[0], -1, BLOCK_FRAMES // STEP_FRAMES
        speech = output.speech.sigmoid().reshape(*blocks)
        shares = (speech / (speech.sum(2, keepdim=True) + 1e-6))[..., None]
        logits = [
            (m.reshape(*blocks, m.shape[2]) * shares).sum(2) for m in output.accents.unbind(2)
        ]
        return speech.mean(2), torch.cat([part.flatten(1) for part in output.state], 1), *logits


def _halve(graph: onnx.GraphProto) -> None:
    for tensor in graph.initializer:
        values = numpy_helper.to_array(tensor)
        if values.dtype == np.float32 and values.size >= _HALVED_FROM:
            stored = f"{tensor.name}_float16"
            cast = helper.make_node("Cast", [stored], [tensor.name], to=onnx.TensorProto.FLOAT)
            graph.node.insert(0, cast)
            tensor.CopyFrom(numpy_helper.from_array(values.astype(np.float16), stored))


def check(served: Served, exported: bytes, frames: np.ndarray) -> None:
    """Raise unless ONNX Runtime, a block at a time, gives what torch gives for `frames` at once."""
    session = onnxruntime.InferenceSession(exported)
    state, answers = served.new_state(len(frames)).numpy(), []
    for block in np.split(frames, frames.shape[1] // BLOCK_FRAMES, 1):
        speech, state, *logits = session.run(None, {"frames": block, "state": state})
        answers.append((speech, *logits))
    speech, _, *logits = served(torch.from_numpy(frames), served.new_state(len(frames)))
    for found, expected in zip(zip(*answers, strict=True), (speech, *logits), strict=True):
        np.testing.assert_allclose(np.concatenate(found, 1), expected, _TOLERANCE, _TOLERANCE)


def export(served: Served) -> bytes:
    file = io.BytesIO()
    by_block = {name: {0: "streams", 1: "blocks"} for name in ("speech", *MEMBERS)}
    by_stream = {name: {0: "streams"} for name in ("state", "next_state")}
    with warnings.catch_warnings(action="ignore"):
        # The tracing exporter keeps an LSTM as one operator of any length.
        torch.onnx.export(
            served,
            (torch.zeros(2, 2 * BLOCK_FRAMES, COLUMNS), served.new_state(2)),
            file,  # type: ignore[arg-type]
            input_names=["frames", "state"],
            output_names=["speech", "next_state", *MEMBERS],
            dynamic_axes={"frames": {0: "streams", 1: "frames"}} | by_block | by_stream,
            opset_version=17,
            dynamo=False,
        )
    model = onnx.load_from_string(file.getvalue())
    _halve(model.graph)
    return model.SerializeToString()
