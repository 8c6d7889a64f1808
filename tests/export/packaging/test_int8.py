"""The 8-bit networks, there and back."""

import numpy as np
import torch
from support import CLIP, read

from export.packaging.int8 import dequantise
from export.packaging.to_onnx import Served, check
from export.recipes.common import graphs_of, networks_of
from streamd.features.analyser import Analyser
from streamd.inference.model import Model


def test_a_shipped_network_is_restored_whole_and_can_be_turned_back_into_floats():
    model, frames = Model("light"), Analyser(8000).whole(read(CLIP, 8000)[None, :32000])
    served = networks_of(model)
    check(served, graphs_of(model)[0], frames)
    floats = Served(dequantise(served.network), served.speaker)
    expected, found = (own(torch.from_numpy(frames), *own.new_state(1)) for own in (served, floats))
    for one, other in zip(expected[-4:], found[-4:], strict=True):
        assert np.corrcoef(one.flatten(), other.flatten())[0, 1] > 0.99
