"""The expert: the first layers of a Whisper encoder, pooled over a window of speech."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ..data.audio import RATE

_LEVEL = 0.05  # Every window is brought to this RMS, so that gain does not matter.
_POSITIONS = 200  # Of the 1,500 in Whisper's table. They cover windows of up to 4 s.


def _linear_of(weight: Tensor, bias: Tensor) -> nn.Linear:
    layer = nn.Linear(weight.shape[1], weight.shape[0])
    layer.load_state_dict({"weight": weight, "bias": bias})
    return layer


def _linear(convolution: Any) -> nn.Linear:
    """Of `_taps`. ONNX Runtime's 8-bit matrix products are far faster than its convolutions."""
    return _linear_of(convolution.weight.mT.flatten(1), convolution.bias)


def _taps(frames: Tensor, stride: int) -> Tensor:
    padded = F.pad(frames, (0, 0, 1, 1))
    return torch.cat([padded[:, :-2:stride], padded[:, 1:-1:stride], padded[:, 2::stride]], -1)


def fourier_basis(size: int) -> Tensor:
    """Filters for `conv1d` that give a Hann-windowed transform's real parts, then its imaginary."""
    basis = torch.fft.rfft(torch.diag(torch.hann_window(size))).T
    return torch.cat([basis.real, basis.imag])[:, None]


def pool_to_steps(frames: Tensor, steps: int) -> Tensor:
    """From [windows, frames, width] to [windows, steps, width], by averaging."""
    return F.adaptive_avg_pool1d(torch.eye(frames.shape[1]), steps).T.to(frames) @ frames


def _after_norm(norm: nn.LayerNorm, weight: Tensor, bias: Tensor) -> nn.Linear:
    """With the norm's gains folded in. A few are large, and would take up all of 8 bits."""
    return _linear_of(weight * norm.weight, bias + weight @ norm.bias)


class Layer(nn.Module):
    """A layer of Whisper's encoder, with one product for its queries, keys and values."""

    def __init__(self, whisper: Any) -> None:
        super().__init__()
        attention = whisper.self_attn
        self._heads, self._head_width = attention.num_heads, attention.head_dim
        parts = attention.q_proj, attention.k_proj, attention.v_proj
        weight = torch.cat([part.weight for part in parts])
        bias = torch.cat([parts[0].bias, 0 * parts[0].bias, parts[2].bias])
        self.qkv = _after_norm(whisper.self_attn_layer_norm, weight, bias)
        self.out: nn.Linear = attention.out_proj
        self.up = _after_norm(whisper.final_layer_norm, whisper.fc1.weight, whisper.fc1.bias)
        self._width = attention.embed_dim
        self.down: nn.Linear = whisper.fc2

    def forward(self, hidden: Tensor) -> Tensor:
        qkv = self.qkv(F.layer_norm(hidden, (self._width,)))
        qkv = qkv.reshape(hidden.shape[0], -1, 3 * self._heads, self._head_width).transpose(1, 2)
        heads = F.scaled_dot_product_attention(*qkv.split(self._heads, 1))
        hidden = hidden + self.out(heads.transpose(1, 2).flatten(2))
        return hidden + self.down(F.gelu(self.up(F.layer_norm(hidden, (self._width,)))))


class Embedder(nn.Module):
    """From samples at RATE to the mean over time of some layers' outputs."""

    basis: Tensor
    filters: Tensor
    positions: Tensor

    def __init__(self, encoder: Any, to_mel: Any, layers: set[int]) -> None:
        super().__init__()
        # At a lower rate and with as short a transform, the bins are the lowest of Whisper's own.
        ratio = to_mel.sampling_rate // RATE
        size, self._hop = to_mel.n_fft // ratio, to_mel.hop_length // ratio
        filters = np.tile(to_mel.mel_filters[: size // 2 + 1].T, 2)[..., None]
        self.register_buffer("basis", fourier_basis(size) * ratio)
        self.register_buffer("filters", torch.tensor(filters).float())
        self.register_buffer("positions", encoder.embed_positions.weight.data[:_POSITIONS].clone())
        self.first, self.second = _linear(encoder.conv1), _linear(encoder.conv2)
        self.layers: Any = nn.ModuleList(map(Layer, encoder.layers[: max(layers)]))
        self._kept = layers
        self.tempo = 1.0  # Frames are this much further apart than Whisper's, as in faster speech.
        self.requires_grad_(False).eval()

    def log_mel(self, samples: Tensor) -> Tensor:
        """From [windows, samples] to [windows, frames, bands]."""
        samples = samples - samples.mean(1, keepdim=True)
        samples = samples * (_LEVEL / (samples.square().mean(1, keepdim=True).sqrt() + 1e-7))
        half = self.basis.shape[2] // 2
        parts = F.conv1d(
            samples[:, None], self.basis, stride=round(self._hop * self.tempo), padding=half
        )
        mel = F.conv1d(parts[..., :-1].square(), self.filters).clamp(min=1e-10).log10()
        return (torch.maximum(mel, mel.amax((1, 2), keepdim=True) - 8).transpose(1, 2) + 4) / 4

    def stem(self, samples: Tensor) -> Tensor:
        """The first layer's input: [windows, frames, width]."""
        with torch.autocast(samples.device.type, enabled=False):
            mel = self.log_mel(samples)
        hidden = F.gelu(self.second(_taps(F.gelu(self.first(_taps(mel, 1))), 2)))
        return hidden + self.positions[: hidden.shape[1]]

    def frames(self, samples: Tensor) -> list[Tensor]:
        """The kept layers' outputs, layer-normed: [windows, frames, width]."""
        hidden, kept = self.stem(samples), []
        for depth, layer in enumerate(self.layers, 1):
            hidden = layer(hidden)
            if depth in self._kept:
                kept.append(F.layer_norm(hidden, self.positions.shape[1:]))
        return kept

    def forward(self, samples: Tensor) -> Tensor:
        return torch.cat([frames[0].mean(0) for frames in self.frames(samples[None])])
