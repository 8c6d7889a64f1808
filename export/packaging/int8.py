"""The network's large layers in 8-bit integers, for torch and for ONNX Runtime alike.

Every scale is fixed when the layer is made. Scales found at run time would be shared by a batch,
and one stream would then change another's result.
"""

import copy
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ..nets.network import Dilated, Network, with_past
from ..nets.speaker import SpeakerEncoder

_WEIGHT_LEVELS = 64  # With more, sums of two products saturate on CPUs without VNNI.
_INPUT_LEVELS = 255
_CLIPPED_SHARE = 1e-5
_SATURATING = 30.0  # A gate or a cell this large is 1 after its sigmoid or tanh.


def _integers(weight: Tensor) -> tuple[Tensor, Tensor]:
    """From [outputs, inputs]: int8 [inputs, outputs], and each output's scale."""
    scale = weight.abs().amax(1).clamp(min=1e-8) / _WEIGHT_LEVELS
    return (weight.T / scale).round().to(torch.int8).contiguous(), scale


def _grid(inputs: Tensor) -> tuple[Tensor, Tensor]:
    """The scale and zero point that hold nearly all of `inputs`."""
    clipped = int(inputs.numel() * _CLIPPED_SHARE) + 1
    low, high = (inputs.flatten().topk(clipped, largest=top).values[-1] for top in (False, True))
    scale = (high.clamp(min=1e-3) - low.clamp(max=0)) / _INPUT_LEVELS
    return scale, (-low.clamp(max=0) / scale).round().to(torch.uint8)


def _rounded(inputs: Tensor, scale: Tensor, zero: Tensor) -> Tensor:
    """In steps of `scale`."""
    return (inputs / scale).round().clamp(-zero.float(), _INPUT_LEVELS - zero.float())


class _Quantise(torch.autograd.Function):
    @staticmethod
    def forward(_: Any, inputs: Tensor, scale: Tensor, zero: Tensor) -> Tensor:
        return (_rounded(inputs, scale, zero) + zero).to(torch.uint8)

    @staticmethod
    def symbolic(graph: Any, inputs: Any, scale: Any, zero: Any) -> Any:
        return graph.op("QuantizeLinear", inputs, scale, zero)


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(_: Any, integers: Tensor, *layer: Tensor) -> Tensor:
        weight, scale, zero, weight_scale, bias = layer
        return (integers.float() - zero) @ weight.float() * (scale * weight_scale) + bias

    @staticmethod
    def symbolic(graph: Any, integers: Any, *layer: Any) -> Any:
        weight, scale, zero, weight_scale, bias = layer
        no_offset = graph.op("Constant", value_t=torch.tensor(0, dtype=torch.int8))
        operands = integers, weight, scale, weight_scale, zero, no_offset, bias
        shape = [None, None, bias.type().sizes()[0]]
        product = graph.op("com.microsoft::MatMulIntegerToFloat", *operands)
        return product.setType(bias.type().with_sizes(shape))


class _Linear(nn.Module):
    scale: Tensor
    zero: Tensor

    def __init__(self, layer: nn.Linear, inputs: Tensor) -> None:
        super().__init__()
        weight, weight_scale = _integers(layer.weight.data)
        scale, zero = _grid(inputs)
        values = weight, scale, zero, weight_scale, layer.bias.data
        names = "weight", "scale", "zero", "weight_scale", "bias"
        for name, value in zip(names, values, strict=True):
            self.register_buffer(name, value)
        self._new_layer: Any = partial(nn.Linear, layer.in_features, layer.out_features)

    def forward(self, inputs: Tensor) -> Tensor:
        return _Product.apply(_Quantise.apply(inputs, self.scale, self.zero), *self.buffers())

    def in_float(self) -> nn.Linear:
        (weight, _, _, weight_scale, bias), layer = self.buffers(), self._new_layer()
        layer.load_state_dict({"weight": (weight * weight_scale).T, "bias": bias})
        return layer


class _Dilated(_Linear):
    """Its past is in bytes too, since moving it in floats would take as long as the product."""

    def __init__(self, layer: Dilated, inputs: Tensor) -> None:
        super().__init__(layer, inputs)
        self._lag, self._width = layer.lag, layer.in_features // 2
        self._new_layer = partial(Dilated, self._width, layer.out_features, layer.lag)

    def new_past(self, streams: int) -> Tensor:
        return self.zero.expand(streams, self._lag, self._width)

    def forward(self, now: Tensor, past: Tensor) -> tuple[Tensor, Tensor]:  # type: ignore[override]
        taps, past = with_past(_Quantise.apply(now, self.scale, self.zero), past, self._lag)
        return _Product.apply(taps, *self.buffers()), past


class _Recurrence(torch.autograd.Function):
    """ONNX's LSTM: time first, and gates in the order input, output, forget, cell."""

    @staticmethod
    def forward(_: Any, inputs: Tensor, hidden: Tensor, cell: Tensor, *layer: Tensor) -> Any:
        weight, recurrent, weight_scale, recurrent_scale, bias = (part[0].float() for part in layer)

        def product(values: Tensor, matrix: Tensor) -> Tensor:
            low, high = values.min(), values.max()
            scale = (high - low) / _INPUT_LEVELS
            return _rounded(values, scale, (-low / scale).round()) @ matrix * scale

        outputs = []
        for step in product(inputs, weight) * weight_scale + bias.reshape(2, -1).sum(0):
            gates = step + product(hidden, recurrent) * recurrent_scale
            admit, show, keep, new = gates.chunk(4, -1)
            cell = keep.sigmoid() * cell + admit.sigmoid() * new.tanh()
            outputs.append(hidden := show.sigmoid() * cell.tanh())
        return torch.stack(outputs), hidden, cell

    @staticmethod
    def symbolic(graph: Any, inputs: Any, hidden: Any, cell: Any, *layer: Any) -> Any:
        weight, recurrent, weight_scale, recurrent_scale, bias = layer
        width = recurrent.type().sizes()[1]
        absent = graph.op("prim::Constant").setType(torch.OptionalType.ofTensor())
        zeros = graph.op("Constant", value_t=torch.zeros(1, 4 * width, dtype=torch.int8))
        outputs = graph.op(
            "com.microsoft::DynamicQuantizeLSTM",
            *(inputs, weight, recurrent, bias, absent, hidden, cell, absent),
            *(weight_scale, zeros, recurrent_scale, zeros),
            hidden_size_i=width,
            outputs=3,
        )
        shapes = [None, 1, None, width], [1, None, width], [1, None, width]
        typed = zip(outputs, shapes, strict=True)
        return tuple(output.setType(inputs.type().with_sizes(shape)) for output, shape in typed)


class _Lstm(nn.Module):
    """ONNX Runtime's 8-bit LSTM finds its scales from the extremes of the whole batch.

    So two more inputs and two more units, which nothing reads, stay at the ends of the ranges.
    """

    def __init__(self, layer: nn.LSTM, inputs: Tensor) -> None:
        super().__init__()

        def widened(gates: Tensor, added: float = 0) -> Tensor:
            admit, keep, new, show = gates.T.chunk(4, -1) if gates.ndim == 2 else gates.chunk(4)
            pairs = (admit, -added), (show, added), (keep, added), (new, 0)
            return torch.cat([F.pad(gate, (0, 2), value=value) for gate, value in pairs], -1)

        weights = {name: value.data for name, value in layer.named_parameters()}
        (weight, weight_scale), (recurrent, recurrent_scale) = (
            _integers(F.pad(widened(weights[name]).T, (0, 2)))
            for name in ("weight_ih_l0", "weight_hh_l0")
        )
        bias = torch.cat(
            [widened(weights["bias_ih_l0"], _SATURATING), widened(weights["bias_hh_l0"])]
        )
        values = weight, recurrent, weight_scale, recurrent_scale, bias
        names = ["weight", "recurrent", "weight_scale", "recurrent_scale", "bias"]
        for name, value in zip(names, values, strict=True):
            self.register_buffer(name, value[None])
        scale, zero = _grid(inputs)
        self.register_buffer("limits", (torch.tensor([0.0, _INPUT_LEVELS]) - zero) * scale)

    def forward(self, inputs: Tensor, memory: tuple[Tensor, Tensor]) -> tuple[Tensor, Any]:
        def pinned(values: Tensor, ends: Tensor) -> Tensor:
            return F.pad(values, (0, 2)) + F.pad(ends, (int(values.shape[2]), 0))

        *layer, limits = self.buffers()
        ends = torch.tensor([-1.0, 1.0])
        outputs, hidden, cell = _Recurrence.apply(
            pinned(inputs.clamp(limits[0], limits[1]).transpose(0, 1), limits),
            pinned(memory[0], ends),
            pinned(memory[1], ends * _SATURATING),
            *layer,
        )
        return outputs.squeeze(1)[..., :-2].transpose(0, 1), (hidden[..., :-2], cell[..., :-2])

    def in_float(self) -> nn.LSTM:
        def narrowed(gates: Tensor) -> Tensor:
            admit, show, keep, new = (gate[..., :-2] for gate in gates.chunk(4, -1))
            return torch.cat([admit, keep, new, show], -1)

        weight, recurrent, weight_scale, recurrent_scale, bias, _ = (b[0] for b in self.buffers())
        layer = nn.LSTM(len(weight) - 2, len(recurrent) - 2, batch_first=True)
        matrices = weight * weight_scale, recurrent * recurrent_scale
        values = *(narrowed(matrix[:-2]).T for matrix in matrices), *map(narrowed, bias.chunk(2))
        layer.load_state_dict(dict(zip(layer.state_dict(), values, strict=True)))
        return layer


@torch.no_grad()
def quantise[Net: (Network, SpeakerEncoder)](network: Net, frames: Tensor) -> Net:
    """A copy whose scales suit `frames`. The heads, which are small, stay as they are."""
    network, replacements = copy.deepcopy(network), dict[str, nn.Module]()

    def measure(name: str, layer: Any, inputs: tuple[Tensor, ...]) -> None:
        kind = {nn.Linear: _Linear, Dilated: _Dilated, nn.LSTM: _Lstm}[type(layer)]
        replacements[name] = kind(layer, inputs[0])

    for name, layer in network.named_modules():
        if "head" not in name and isinstance(layer, nn.Linear | nn.LSTM):
            layer.register_forward_pre_hook(partial(measure, name))
    network(frames, network.new_state(len(frames)))
    for name, replacement in replacements.items():
        network.set_submodule(name, replacement)
    return network


def dequantise(network: Network) -> Network:
    """A copy in floats, which can be trained further."""
    network = copy.deepcopy(network)
    for name, layer in list(network.named_modules()):
        if isinstance(layer, _Linear | _Lstm):
            network.set_submodule(name, layer.in_float())
    return network.requires_grad_().train()
