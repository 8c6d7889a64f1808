import math
import os
from functools import partial

import numpy as np
import pytest
import torch
from support import CLIP, CLIPS, ROOT, assert_refused, read, streamd, write_toy_model

from export.nets.network import Network
from export.packaging import to_onnx
from export.packaging.folder import uncalibrated, write_folder
from export.packaging.int8 import quantise
from streamd import Classifier, StreamdError
from streamd.features.analyser import Analyser
from streamd.features.layout import F0_HZ, F1_HZ, LEVEL_DB, LOG_MEL, MFCC
from streamd.inference.model import Model

FRAMES = Analyser(8000).whole(np.array([read(clip, 8000)[: 4 * 8000] for clip in CLIPS]))


def test_a_stored_format_1_folder_brings_its_own_labels_members_and_rules(tmp_path):
    stream = Classifier(write_toy_model(tmp_path)).stream(8000)
    stream.push(np.r_[np.zeros(8000), 0.1 * np.sin(np.arange(16000))])
    end = stream.end()[-1]
    assert (end.model, end.accent) == ("toy", "hum")
    assert end.speech_s == pytest.approx(2, abs=0.11)
    assert end.posterior["hum"] == pytest.approx(1 / (1 + math.exp(-4)))


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"format_version": 4, "later": 1}, "format 4"),
        ({"labels": ["a", "a"]}, "repeated"),
        ({"labels": ["a", "b", "c"]}, "3 labels, but 2 biases"),
        (
            {"labels": list("abc"), "fusion": {"bias": [0] * 3, "doubt_s": 0, "fade_s": 1}},
            "3 labels",
        ),
        ({"members": [{"output": "absent", "weight": 1}]}, "absent"),
        ({"network": {"file": "../toy.onnx", "delay_frames": 0}}, "network.file"),
        ({"network": {"file": "gone.onnx", "delay_frames": 0}}, "gone.onnx: No such file"),
        ({"features": {"rate": 11025, "block_frames": 10}}, "features.rate"),
        ({"colour": "red"}, "colour"),
    ],
)
def test_a_wrong_model_json_is_refused_with_its_cause(tmp_path, changes, cause):
    with pytest.raises(StreamdError, match=cause):
        Classifier(write_toy_model(tmp_path, **changes))


@pytest.mark.parametrize("name", ["model.json", "toy.onnx"])
@pytest.mark.parametrize("kept_bytes", [0, 100])
def test_a_truncated_model_file_gets_one_line(tmp_path, name, kept_bytes):
    path = write_toy_model(tmp_path) / name
    path.write_bytes(path.read_bytes()[:kept_bytes])
    assert_refused(streamd("classify", "--model", tmp_path, CLIP), tmp_path, name)


@pytest.mark.parametrize(("name", "most_mb"), [("light", 5), (".", 90)])
def test_the_shipped_models_are_small(name, most_mb):
    assert (
        sum(path.stat().st_size for path in (ROOT / "models" / name).rglob("*.*")) <= most_mb * 1e6
    )


@pytest.mark.parametrize(
    "column", [slice(MFCC, LOG_MEL), LEVEL_DB, F0_HZ, slice(F1_HZ, MFCC), slice(LOG_MEL, None)]
)
def test_every_kind_of_feature_counts_in_the_shipped_model(column):
    model, changed = Model("light"), FRAMES.copy()
    changed[..., column] *= 0.8
    before, after = (model.run(frames, model.new_states(3))[1] for frames in (FRAMES, changed))
    assert np.abs(after - before).max() > 0.05


def test_the_cnn_sees_one_second_and_the_lstm_remembers_more():
    torch.manual_seed(0)
    network, frames = Network(8), torch.tensor(FRAMES[:1], requires_grad=True)
    last = network(frames, network.new_state(1)).accents[0, -1]
    reach = [
        torch.autograd.grad(member.sum(), frames, retain_graph=True)[0][0].any(1) for member in last
    ]
    assert reach[0].flip(0).nonzero().max() + 1 == 100
    assert reach[1][:-100].any()


def test_the_export_equals_torch_and_the_check_notices_when_it_does_not(tmp_path):
    torch.manual_seed(0)
    served = to_onnx.Served(quantise(Network(8), torch.tensor(FRAMES)))
    exported = to_onnx.export(served)
    to_onnx.check(served, exported, FRAMES)
    to_onnx.check(to_onnx.restore(exported), exported, FRAMES)
    write_folder(tmp_path, uncalibrated("m", tuple("abcdefgh"), ""), exported, {})
    assert Classifier(tmp_path).labels == tuple("abcdefgh")

    served.network.lstm.recurrent_scale.mul_(1.5)
    with pytest.raises(AssertionError):
        to_onnx.check(served, exported, FRAMES)


def test_eight_bits_follow_the_floats_and_no_stream_changes_anothers_scales():
    torch.manual_seed(0)
    network, frames = Network(8), torch.tensor(FRAMES)
    run = partial(to_onnx.run_by_block, to_onnx.export(to_onnx.Served(quantise(network, frames))))
    served = to_onnx.Served(network)
    expected, found = served(frames, *served.new_state(3))[-1].numpy(), run(FRAMES)[-1]
    assert np.abs(found - expected).mean() < 0.05 * expected.std()
    wild = FRAMES * np.float32([1, 0, 50])[:, None, None]
    np.testing.assert_allclose(run(wild)[-1][0], run(FRAMES[:1])[-1][0], atol=1e-4)


def test_onnx_runtime_starts_no_telemetry(tmp_path):
    # With telemetry on, it keeps a device id and a queue of events under the home folder.
    env = {"HOME": str(tmp_path), "PATH": os.environ["PATH"]}
    assert streamd("classify", CLIP, env=env).returncode == 0
    assert not list(tmp_path.iterdir())
