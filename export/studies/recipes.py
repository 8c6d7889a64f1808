"""From a corpus to the ONNX files of one study's method."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from msgspec.structs import replace
from torch import Tensor, nn

from streamd.errors import StreamdError
from streamd.features.layout import COLUMNS
from streamd.features.utterance import NAMES
from streamd.inference.model import Model
from streamd.inference.sessions import open_session
from streamd.inference.spec import Expert, Member, Spec

from ..data.manifest import Clip
from ..data.stages import Stages
from ..job import Job
from ..packaging.folder import opened
from ..packaging.to_onnx import trace
from . import svms
from .epochs import fit
from .networks import Classic, FormantRnn, MfccRnn, SpecCnn
from .windows import Windows, cut

_FIRST_BLOCKS = 5
_MOST_SVM_WINDOWS = 8000  # An SVM's time grows with their square.
_EXAMPLE_SHAPES = {"samples": (16000,), "frames": (100, COLUMNS), "statistics": (len(NAMES),)}


class Method(NamedTuple):
    about: str
    input: str
    window_blocks: int
    network: Callable[[int], Classic] | None = None
    rate: int = 8000


METHODS = {
    "mfcc-rnn": Method("An LSTM on MFCCs", "frames", 10, MfccRnn),
    "formant-rnn": Method("A bidirectional LSTM on voiced formants", "frames", 10, FormantRnn),
    "spec-cnn": Method("A CNN on one-second spectrograms", "samples", 5, SpecCnn, 16000),
    "svm": Method("One SVM on the utterance statistics", "statistics", 15),
    "voting": Method("An SVM for each group of utterance statistics", "statistics", 15),
}
METHODS["templates"] = METHODS["voting"]


def _groups_by_member(job: Job) -> dict[str, Sequence[str]]:
    if job.recipe in ("voting", "templates"):
        return {group: [group] for group in job.groups}
    return {job.recipe: job.groups}


def specify(job: Job, spec: Spec) -> Spec:
    """`spec` with no members in its network, and the method as an expert that never rests."""
    method, members = METHODS[job.recipe], tuple(Member(m, 1.0) for m in _groups_by_member(job))
    expert = Expert("expert.onnx", _FIRST_BLOCKS, method.window_blocks, 1.0, 1.0, 1.0, members)
    features = replace(spec.features, rate=method.rate)
    return replace(spec, features=features, members=(), expert=expert)


def _export(module: nn.Module, method: Method, spec: Spec) -> bytes:
    example, outputs = torch.ones(_EXAMPLE_SHAPES[method.input]), spec.all_members
    axes = {} if method.input == "statistics" else {method.input: {0: "length"}}
    return trace(module, (example,), [method.input], [m.output for m in outputs], axes, True)


class _Neutral(nn.Module):
    def __init__(self, spec: Spec) -> None:
        super().__init__()
        self._zeros = torch.zeros(len(spec.all_members), len(spec.labels))

    def forward(self, window: Tensor) -> tuple[Tensor, ...]:
        return tuple(row * window.sum() for row in self._zeros)


def untrained(job: Job, spec: Spec, gate: bytes) -> Model:
    """A model that cuts windows as the trained one will."""
    return opened(spec, gate, _export(_Neutral(spec), METHODS[job.recipe], spec))


def _check(exported: bytes, kind: str, windows: Windows, expected: Callable[..., object]) -> None:
    session = open_session(exported)
    for window in windows.inputs[:8]:
        found = session.run(None, {kind: window.numpy()})
        if not np.allclose(found, np.array(expected(window)), rtol=0.01, atol=0.01):
            raise AssertionError("the expert's ONNX file differs from what was trained")


def train_expert(job: Job, spec: Spec, gate: bytes, clips: list[Clip], stages: Stages) -> bytes:
    torch.set_num_threads(1)  # On a busy machine, threads that wait for each other are far slower.
    method, cutter = METHODS[job.recipe], untrained(job, spec, gate)
    train, held_out = (
        cut(cutter, [clip for clip in clips if clip.split == split])
        for split in ("train", "validation")
    )
    for accent, label in enumerate(spec.labels):
        if accent not in train.accents or accent not in held_out.accents:
            raise StreamdError(f'accent "{label}" has under 1 s of speech to train or calibrate on')
    if method.network:
        torch.manual_seed(0)
        network = method.network(len(spec.labels))
        fit(network, train, held_out, job.epochs, stages.given(job.epochs).path(job.recipe))
        exported = _export(network.requires_grad_(False), method, spec)
        _check(exported, method.input, held_out, lambda window: [network(window).numpy()])
        return exported

    kept = np.random.default_rng(0).permutation(len(train.inputs))[:_MOST_SVM_WINDOWS]
    rows, accents = torch.stack(train.inputs).numpy()[kept], train.accents[kept]
    fitted = {
        member: svms.Svm(rows, accents, svms.columns_of(groups))
        for member, groups in _groups_by_member(job).items()
    }
    exported = _export(svms.Served(fitted), method, spec)

    def margins(window: Tensor) -> list[np.ndarray]:
        return [svm.margins(window.numpy()[None])[0] for svm in fitted.values()]

    _check(exported, method.input, held_out, margins)
    return exported
