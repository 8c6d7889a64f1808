"""The network as the ONNX file that the engine runs, checked against torch."""

import copy
import io
import warnings
from collections.abc import Sequence

import numpy as np
import onnx
import torch
from onnx import numpy_helper
from torch import Tensor, nn

from streamd.features.layout import COLUMNS
from streamd.inference.sessions import STATES, StatefulSession, open_session

from ..nets.network import BLOCK_FRAMES, MEMBERS, STEP_FRAMES, Network
from ..nets.speaker import SpeakerEncoder
from .int8 import quantise

# The mean error, as a share of an output's spread. In 8 bits, rounding can move a value by a step.
_TOLERANCE = 0.01
_STATE_TYPES = torch.float32, torch.uint8


class Served(nn.Module):
    """The networks with the engine's interface: flat states, and one output per block.

    `state` holds the parts that are floats, and `history` those that are bytes. Each byte is kept
    less its initial value, modulo 256, so that a new stream has zeros.
    """

    def __init__(self, network: Network, speaker: SpeakerEncoder | None = None) -> None:
        super().__init__()
        self.network, self.speaker = copy.deepcopy((network, speaker))
        self.outputs = [*MEMBERS, *["english"] * bool(network.english_head)]
        self.outputs += ["embedding"] * bool(speaker)
        self.requires_grad_(False).eval()

    def _new_parts(self) -> list[Tensor]:
        return self.network.new_state(1) + (self.speaker.new_state(1) if self.speaker else [])

    def new_state(self, streams: int) -> list[Tensor]:
        return [torch.zeros_like(own).repeat(streams, 1) for own in _flat(self._new_parts())]

    def forward(self, frames: Tensor, *states: Tensor) -> tuple[Tensor, ...]:
        initial = self._new_parts()
        offsets = _flat(initial)[1:]
        states = states[0], *(own + offset for own, offset in zip(states[1:], offsets, strict=True))
        parts, count = _unflat(states, initial), len(self.network.new_state(1))
        output = self.network(frames, parts[:count])
        speech = _by_block(output.speech[..., None].sigmoid())
        shares = speech / (speech.sum(2, keepdim=True) + 1e-6)
        results = [(_by_block(own) * shares).sum(2) for own in output.accents.unbind(2)]
        if output.english is not None:
            results.append((_by_block(output.english[..., None]) * shares).sum((2, 3)))
        parts[:count] = output.state
        if self.speaker:
            steps, parts[count:] = self.speaker(frames, parts[count:])
            results.append((_by_block(steps) * speech).sum(2))
        state, *history = _flat(parts)
        history = [own - offset for own, offset in zip(history, offsets, strict=True)]
        return speech.mean((2, 3)), state, *history, *results


def _by_block(steps: Tensor) -> Tensor:
    return steps.reshape(steps.shape[0], -1, BLOCK_FRAMES // STEP_FRAMES, int(steps.shape[2]))


def _flat(parts: Sequence[Tensor]) -> list[Tensor]:
    """The floats and then any bytes, each as [streams, size]."""
    groups = ([p.flatten(1) for p in parts if p.dtype == kind] for kind in _STATE_TYPES)
    return [torch.cat(group, 1) for group in groups if group]


def _unflat(states: Sequence[Tensor], like: Sequence[Tensor]) -> list[Tensor]:
    pieces = {
        own.dtype: iter(own.split([int(p.numel()) for p in like if p.dtype == own.dtype], 1))
        for own in states
    }
    return [next(pieces[p.dtype]).reshape(-1, *map(int, p.shape[1:])) for p in like]


def run_by_block(exported: bytes, frames: np.ndarray) -> list[np.ndarray]:
    """Each output but the states, as the engine would get them: a block at a time."""
    network = StatefulSession(open_session(exported))
    states, answers = network.new_states(len(frames)), []
    for block in np.split(frames, frames.shape[1] // BLOCK_FRAMES, 1):
        outputs, states = network.run(network.outputs, block, states)
        answers.append(outputs)
    return [np.concatenate(own, 1) for own in zip(*answers, strict=True)]


def check(served: Served, exported: bytes, frames: np.ndarray) -> None:
    """Raise unless ONNX Runtime, a block at a time, gives what torch gives for `frames` at once."""
    speech, *rest = served(torch.from_numpy(frames), *served.new_state(len(frames)))
    outputs = speech, *rest[-len(served.outputs) :]
    for found, expected in zip(run_by_block(exported, frames), outputs, strict=True):
        error = np.abs(found - expected.numpy()).mean()
        if not error <= _TOLERANCE * float(expected.std()):
            raise AssertionError(f"the ONNX file differs from torch by {error:.2g} on average")


def trace(
    module: nn.Module,
    examples: tuple[Tensor, ...],
    inputs: list[str],
    outputs: list[str],
    axes: dict[str, dict[int, str]],
    fold_constants: bool,
) -> bytes:
    file = io.BytesIO()
    with warnings.catch_warnings(action="ignore"):
        # The tracing exporter keeps an LSTM as one operator of any length.
        torch.onnx.export(
            module,
            examples,
            file,  # type: ignore[arg-type]
            input_names=inputs,
            output_names=outputs,
            dynamic_axes=axes,
            opset_version=17,
            dynamo=False,
            do_constant_folding=fold_constants,
        )
    return file.getvalue()


def export(served: Served) -> bytes:
    return export_network(served, served.new_state(2), served.outputs)


def export_network(
    module: nn.Module, two_states: Sequence[Tensor], outputs: Sequence[str]
) -> bytes:
    """Any module with the engine's interface."""
    by_block = {name: {0: "streams", 1: "blocks"} for name in ("speech", *outputs)}
    states = list(STATES)[: len(two_states)]
    next_states = [f"next_{name}" for name in states]
    by_stream = {name: {0: "streams"} for name in states + next_states}
    return trace(
        module,
        (torch.zeros(2, 2 * BLOCK_FRAMES, COLUMNS), *two_states),
        ["frames", *states],
        ["speech", *next_states, *outputs],
        {"frames": {0: "streams", 1: "frames"}} | by_block | by_stream,
        fold_constants=False,  # So the weights keep their names, for `restore`.
    )


def restore(exported: bytes) -> Served:
    """The 8-bit networks that `export` was given. Raises ValueError if it was another kind."""
    graph = onnx.load_from_string(exported).graph
    weights = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    # The exporter stores equal tensors once.
    copies = (node for node in graph.node if node.op_type == "Identity")
    weights |= {n.output[0]: weights[n.input[0]] for n in copies if n.input[0] in weights}
    outputs, frames = (
        {output.name for output in graph.output},
        torch.zeros(1, BLOCK_FRAMES, COLUMNS),
    )
    try:
        network = Network(len(weights["network.cnn_head.bias"]), "english" in outputs)
        speaker = quantise(SpeakerEncoder(), frames) if "embedding" in outputs else None
        served = Served(quantise(network, frames), speaker)
        served.load_state_dict({name: torch.tensor(weights[name]) for name in served.state_dict()})
    except (KeyError, RuntimeError) as error:
        raise ValueError("its network is not one that `streamd train` made") from error
    return served
