"""Frame features from the middle layers of Whisper encoders."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import batched, chain
from typing import Any

import numpy as np
import soxr
import torch
import transformers
from torch.nn import functional as F

from streamd.errors import StreamdError

from ..compute import DEVICE, PRECISION, WORKERS
from ..data.audio import RATE, STEP_SAMPLES, mu_law

_WHISPER_RATE = 16000
PIECE_STEPS = 250  # Clips are encoded in pieces of at most 10 s, with no padding to 30 s.
_BATCH_PIECES = 8


def load(name: str, layers: tuple[int, ...]) -> tuple[Any, Any, set[int]]:
    """The encoder, its log-mel front end, and `layers` or else one two thirds deep.

    `name` is on the Hugging Face hub, or a folder.
    """
    transformers.logging.disable_progress_bar()
    try:
        if (kind := transformers.AutoConfig.from_pretrained(name).model_type) != "whisper":
            raise ValueError(f"it is a {kind} model, not Whisper")
        model = transformers.WhisperModel.from_pretrained(name, use_safetensors=True)
        to_mel = transformers.WhisperFeatureExtractor.from_pretrained(name)
        depth = len(model.encoder.layers)
        if not all(1 <= layer <= depth for layer in layers):
            raise ValueError(f"its layers are 1 to {depth}")
    except (OSError, ValueError) as error:
        cause = str(error).partition("\n")[0]
        raise StreamdError(f'cannot load encoder "{name}": {cause}') from error
    return model.encoder.float().eval(), to_mel, set(layers or [round(depth * 2 / 3)])


def positions(steps: int) -> list[np.ndarray]:
    """For each piece that a clip of so many steps is encoded in, its steps' positions in it."""
    pieces = np.array_split(np.arange(steps), -(-steps // PIECE_STEPS))
    return [piece - piece[0] for piece in pieces]


class Encoder:
    def __init__(self, name: str, layers: tuple[int, ...]) -> None:
        encoder, self._to_mel, self._layers = load(name, layers)
        self._encoder = encoder.to(DEVICE, PRECISION)

    @torch.inference_mode()
    def _encode_batch(self, pieces: Sequence[np.ndarray]) -> torch.Tensor:
        """[pieces, the longest one's steps, width]."""
        encoder = self._encoder
        audio = [soxr.resample(samples, RATE, _WHISPER_RATE) for samples in pieces]
        mel = self._to_mel(
            audio, sampling_rate=_WHISPER_RATE, padding="longest", return_tensors="pt"
        ).input_features.to(DEVICE, PRECISION)
        hidden = F.gelu(encoder.conv2(F.gelu(encoder.conv1(mel))))
        hidden = (hidden.mT + encoder.embed_positions.weight[: hidden.shape[2]]).contiguous()
        kept = []
        for depth, layer in enumerate(encoder.layers[: max(self._layers)], 1):
            hidden = layer(hidden, None)
            if depth in self._layers:
                normed = F.layer_norm(hidden, hidden.shape[-1:])
                kept.append((normed[:, 0::2] + normed[:, 1::2]) / 2)
        return torch.cat(kept, -1).bfloat16().cpu()

    def encode(self, clips: Sequence[np.ndarray]) -> list[torch.Tensor]:
        """For each clip, its layers' normalised outputs side by side: bfloat16 [steps, width].

        Each clip is a whole number of steps at RATE.
        """
        pieces = []
        for number, clip in enumerate(clips):
            sizes = [len(own) * STEP_SAMPLES for own in positions(len(clip) // STEP_SAMPLES)]
            pieces += [(number, piece) for piece in np.split(mu_law(clip), np.cumsum(sizes)[:-1])]
        order = sorted(range(len(pieces)), key=lambda i: len(pieces[i][1]))
        batches = batched((pieces[i][1] for i in order), _BATCH_PIECES, strict=False)
        torch.set_num_threads(1)
        with ThreadPoolExecutor(WORKERS) as pool:
            outputs = chain.from_iterable(pool.map(self._encode_batch, batches))
            encoded = dict(zip(order, outputs, strict=True))
        parts: list[list[torch.Tensor]] = [[] for _ in clips]
        for i, (number, piece) in enumerate(pieces):
            parts[number].append(encoded[i][: len(piece) // STEP_SAMPLES])
        return [torch.cat(own) for own in parts]
