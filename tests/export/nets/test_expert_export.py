"""The expert's ONNX file, beside Whisper itself."""

import numpy as np
import soxr
import torch
from support import CLIP, read

from export.fitting import Head
from export.nets import expert, whisper
from export.packaging.expert_graph import export_embedder, heads_of, with_heads
from streamd.inference.sessions import open_session


def test_the_export_follows_whisper_at_any_length_and_gain_and_takes_a_new_head():
    encoder, to_mel, layers = whisper.load("openai/whisper-tiny", (2,))
    embedder, speech = expert.Embedder(encoder, to_mel, layers), read(CLIP, 8000)[:24000]
    headless = export_embedder(embedder, speech)

    # Whisper's own front end and encoder, with their 30 s of positions cut to 2 s.
    wide = soxr.resample(speech[:16000] * 0.05 / speech[:16000].std(), 8000, 16000)
    mel = to_mel(wide, sampling_rate=16000, padding="longest", return_tensors="pt").input_features
    encoder.config.max_source_positions = 100
    encoder.embed_positions = torch.nn.Embedding.from_pretrained(
        encoder.embed_positions.weight[:100]
    )
    frames = encoder(mel, output_hidden_states=True).hidden_states[2][0].detach()
    frames = torch.nn.functional.layer_norm(frames, [384])
    expected = frames.mean(0).numpy()

    first = with_heads(headless, dict.fromkeys("ab", Head(torch.ones(384, 5), torch.ones(5))))
    second = with_heads(first, {"logits": Head(torch.eye(384), torch.zeros(384))})
    assert list(heads_of(second)) == ["logits"]
    run = open_session(second).run
    same, quiet, other = (
        np.abs(run(["logits"], {"samples": samples})[0] - expected).mean()
        for samples in (speech[:16000], speech[:16000] / 100, read(CLIP, 8000)[24000:40000])
    )
    assert max(same, quiet) < other / 4
