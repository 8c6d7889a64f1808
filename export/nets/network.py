"""The accent network: a CNN over the last second of log-mel, feeding a stateful LSTM.

The CNN is causal and keeps its layers' recent inputs as state. That gives the result of a
one-second window sliding by 40 ms, without computing any step twice.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from streamd.features.layout import F0_HZ, F1_HZ, LEVEL_DB, LOG_MEL, MEL_BANDS, MFCC, VOICING

STEP_FRAMES, BLOCK_FRAMES = 4, 20  # The engine is given one output for each block.
DELAY_STEPS = 5  # An output refers to the step this long ago, so that it knows what came next.
MEMBERS = ("cnn", "lstm")

_WIDTH = 256
_HIDDEN = 320
_LSTM_WIDTH = 320
_DILATIONS = (1, 2, 4, 7, 9)  # With the stem's two steps, 25 steps: one second.
_SPECTRUM = MEL_BANDS + 1
_TRACKS = 19


class Output(NamedTuple):
    speech: Tensor  # Logits [streams, steps].
    accents: Tensor  # Logits [streams, steps, members, labels].
    english: Tensor | None  # Logits [streams, steps].
    hidden: tuple[Tensor, Tensor]  # What each member's head reads: [streams, steps, _WIDTH].
    state: list[Tensor]


def normalise(frames: Tensor) -> tuple[Tensor, Tensor]:
    """The CNN's and the LSTM's inputs, near unit scale. Neither depends on the gain."""
    level = (frames[..., LEVEL_DB : LEVEL_DB + 1].clamp(min=-60) + 20) / 15
    mel = frames[..., LOG_MEL : LOG_MEL + MEL_BANDS]
    mel = (mel - mel.amax(-1, keepdim=True)).clamp(min=-60)
    spectrum = torch.cat([(mel + 25) / 12, level], -1)
    f0_hz = frames[..., F0_HZ : F0_HZ + 1]
    voiced = f0_hz.clamp(max=1)
    pitch = torch.log(f0_hz.clamp(min=1) / 150) * voiced * 3
    centres_hz = torch.tensor([500.0, 1500.0, 2500.0], device=frames.device)
    formants = (frames[..., F1_HZ : F1_HZ + 3] - centres_hz) * voiced / 400
    mfccs = frames[..., MFCC + 1 : LOG_MEL] / (
        80 / torch.arange(1, 13, device=frames.device) ** 0.75
    )
    voicing = frames[..., VOICING : VOICING + 1]
    return spectrum, torch.cat([mfccs, level, voiced, pitch, voicing, formants], -1)


def by_step(frames: Tensor, columns: int) -> Tensor:
    """[streams, steps, STEP_FRAMES * columns]."""
    return frames.reshape(frames.shape[0], -1, STEP_FRAMES * columns)


def with_past(now: Tensor, past: Tensor, lag: int) -> tuple[Tensor, Tensor]:
    """Each step beside the one `lag` steps before it, and the next call's `past`."""
    joined = torch.cat([past, now], 1)
    return torch.cat([joined[:, :-lag], now], -1), joined[:, -lag:]


class Dilated(nn.Linear):
    """A causal convolution of kernel 2, as a matrix product. Its state is its recent inputs."""

    def __init__(self, inputs: int, outputs: int, lag: int) -> None:
        super().__init__(2 * inputs, outputs)
        self.lag = lag

    def new_past(self, streams: int) -> Tensor:
        return torch.zeros(streams, self.lag, self.in_features // 2)

    def forward(self, now: Tensor, past: Tensor) -> tuple[Tensor, Tensor]:  # type: ignore[override]
        taps, past = with_past(now, past.to(now.dtype), self.lag)
        return super().forward(taps), past


class _Block[Up: nn.Linear](nn.Module):
    """Two layers. The caller applies the first, which may have a state."""

    def __init__(self, up: Up) -> None:
        super().__init__()
        self.up, self.down = up, nn.Linear(_HIDDEN, _WIDTH)

    def forward(self, widened: Tensor) -> Tensor:
        return self.down(F.silu(widened))


def _norm(hidden: Tensor) -> Tensor:
    return F.layer_norm(hidden, (_WIDTH,))


class Network(nn.Module):
    def __init__(self, labels: int, english: bool = False) -> None:
        super().__init__()
        self.stem = _Block(Dilated(STEP_FRAMES * _SPECTRUM, _HIDDEN, 1))
        self.convolutions: Any = nn.ModuleList(
            _Block(Dilated(_WIDTH, _HIDDEN, lag)) for lag in _DILATIONS
        )
        self.tracks = nn.Linear(STEP_FRAMES * _TRACKS, _WIDTH)
        self.lstm = nn.LSTM(_WIDTH, _LSTM_WIDTH, batch_first=True)
        self.mix = _Block(nn.Linear(_WIDTH + _LSTM_WIDTH, _HIDDEN))
        self.cnn_head = nn.Linear(_WIDTH, labels)
        self.lstm_head = nn.Linear(_WIDTH, labels)
        self.speech_head = nn.Linear(_WIDTH, 1)
        self.english_head = nn.Linear(_WIDTH, 1) if english else None
        # Forget gates start open, over a spread of time scales.
        self.lstm.get_parameter("bias_hh_l0").data[_LSTM_WIDTH : 2 * _LSTM_WIDTH] = torch.linspace(
            0, 3, _LSTM_WIDTH
        )

    def new_state(self, streams: int) -> list[Tensor]:
        pasts = [block.up.new_past(streams) for block in (self.stem, *self.convolutions)]
        return pasts + [torch.zeros(streams, 1, _LSTM_WIDTH) for _ in range(2)]

    def forward(self, frames: Tensor, state: list[Tensor]) -> Output:
        """`frames` is [streams, steps * STEP_FRAMES, columns], as the feature kernels give it."""
        spectrum, tracks = normalise(frames)
        widened, past = self.stem.up(by_step(spectrum, _SPECTRUM), state[0])
        hidden, pasts = self.stem(widened), [past]
        for block, past in zip(self.convolutions, state[1:-2], strict=True):
            widened, past = block.up(_norm(hidden), past)
            hidden = hidden + block(widened)
            pasts.append(past)
        window = _norm(hidden)

        inputs = window + self.tracks(by_step(tracks, _TRACKS))
        memory = tuple(part.transpose(0, 1).to(inputs.dtype) for part in state[-2:])
        with torch.autocast("cuda", enabled=False):  # In float16, small gradients would be lost.
            recurrent, memory = self.lstm(inputs, memory)
        hidden = _norm(window + self.mix(self.mix.up(torch.cat([window, 3 * recurrent], -1))))
        accents = torch.stack([self.cnn_head(window), self.lstm_head(hidden)], 2)
        pasts += [part.transpose(0, 1) for part in memory]
        english = self.english_head(hidden)[..., 0] if self.english_head else None
        return Output(self.speech_head(hidden)[..., 0], accents, english, (window, hidden), pasts)
