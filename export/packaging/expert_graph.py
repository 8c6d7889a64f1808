"""The expert's ONNX file: its encoder in 8 bits, under linear heads.

It runs on one window of one stream at a time, so its scales can be found at run time.
"""

import logging
import tempfile
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import onnx
import torch
from onnx import helper, numpy_helper

from streamd.inference.sessions import open_session

from ..data.audio import RATE
from ..fitting import Head
from ..nets.expert import Embedder
from .to_onnx import trace

_LEAST_LIKENESS = 0.98  # The correlation of the 8-bit embedding with torch's.


def export_embedder(embedder: Embedder, speech: np.ndarray) -> bytes:
    """The expert without a head. It is checked against torch on a window of `speech`."""
    from onnxruntime.quantization import quantize_dynamic  # Slow to import.

    traced = trace(
        embedder,
        (torch.zeros(RATE),),
        ["samples"],
        ["embedding"],
        {"samples": {0: "samples"}},
        True,
    )
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "expert.onnx"
        logging.disable(logging.WARNING)  # It narrates on the root logger.
        try:
            # In the full range, sums of two products saturate on CPUs without VNNI.
            options = {"per_channel": True, "reduce_range": True}
            quantize_dynamic(onnx.load_from_string(traced), path, ["MatMul"], **options)
        finally:
            logging.disable(logging.NOTSET)
        exported = path.read_bytes()
    (found,) = open_session(exported).run(["embedding"], {"samples": speech})
    likeness = np.corrcoef(found, embedder(torch.from_numpy(speech)))[0, 1]
    if not likeness >= _LEAST_LIKENESS:
        raise AssertionError(f"the expert's ONNX file correlates with torch by only {likeness:.3f}")
    return exported


def with_frames(exported: bytes) -> tuple[bytes, list[str]]:
    """The expert with an output [frames, width] for each layer whose mean is in its embedding, and
    their names."""
    model = onnx.load_from_string(exported)
    means = (node for node in model.graph.node if node.op_type == "ReduceMean")
    names = [node.input[0] for node in means if not helper.get_node_attr_value(node, "keepdims")]
    model.graph.output.extend(map(helper.make_empty_tensor_value_info, names))
    return model.SerializeToString(), names


def heads_of(exported: bytes) -> dict[str, Head]:
    """By the name of its output. Format 1's only head had the name "head"."""
    weights = {
        tensor.name: torch.tensor(numpy_helper.to_array(tensor))
        for tensor in onnx.load_from_string(exported).graph.initializer
        if tensor.name.endswith(("_matrix", "_bias"))
    }
    names = [name.removesuffix("_matrix") for name in weights if name.endswith("_matrix")]
    return {
        {"head": "logits"}.get(name, name): Head(weights[f"{name}_matrix"], weights[f"{name}_bias"])
        for name in names
    }


def with_heads(exported: bytes, heads: Mapping[str, Head]) -> bytes:
    """The expert with an output for each of these heads, in place of any that it had."""
    model = onnx.load_from_string(exported)
    graph = model.graph
    while graph.output[-1].name != "embedding":
        del graph.output[-1], graph.node[-2:], graph.initializer[-2:]
    for name, head in heads.items():
        matrix, bias, product = (f"{name}_{part}" for part in ("matrix", "bias", "product"))
        graph.initializer.append(numpy_helper.from_array(head.matrix.numpy(), matrix))
        graph.initializer.append(numpy_helper.from_array(head.bias.numpy(), bias))
        graph.node.append(helper.make_node("MatMul", ["embedding", matrix], [product]))
        graph.node.append(helper.make_node("Add", [product, bias], [name]))
        graph.output.append(
            helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [len(head.bias)])
        )
    return model.SerializeToString()
