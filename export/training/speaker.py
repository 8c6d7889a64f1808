"""Train the speaker encoder to match two stretches of one voice, among many other voices."""

from collections.abc import Collection
from functools import partial
from itertools import cycle
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from streamd.errors import StreamdError
from streamd.features.analyser import Analyser

from ..augment.augmenter import Augmenter
from ..augment.channels import room_response, synthetic_room
from ..augment.dataset import ROW_SAMPLES, Dataset
from ..compute import DEVICE, batches_from, mixed_precision
from ..data.audio import RATE, STEP_SAMPLES
from ..nets.network import STEP_FRAMES
from ..nets.speaker import SpeakerEncoder
from .loop import muon_and_adam, run_training

# A row holds several speakers in turn, who share its channel as the people in one room do.
_TURNS, _TURN_STEPS = 4, ROW_SAMPLES // STEP_SAMPLES // 4
_SETTLING_STEPS = 4  # At the start of a turn, the encoder still sees the speaker before.
_MIN_STEPS = 2 * _TURN_STEPS
_PAIRS_OF_ROWS = 16
# A batch has few channels, so that many speakers share one and it does not identify them.
_CHANNELS = 4
_REVERBERANT = 0.3  # The share of channels that have a room's unshortened impulse response.
_SAME_CHANNEL = 0.6  # A person's line seldom changes in a call.
_OTHER_LINES = 0.15
_MARGIN, _SCALE = 0.1, 16
_LEARNING_RATE = 4e-3
_WHITENING_BATCHES = 20


def _voices(dataset: Dataset, unsure: Collection[str]) -> list[np.ndarray]:
    """Each voice's steps of speech. A clip is a voice of its own where its id may be shared."""
    corpus = dataset.corpus
    names = [
        clip.speaker if (clip.accent or clip.foreign) and clip.corpus not in unsure else key
        for clip, key in zip(corpus.clips, corpus.keys, strict=True)
    ]
    voices = corpus.speech_by(corpus.by_step(np.unique(names, return_inverse=True)[1].tolist()))
    return [steps for steps in voices if len(steps) >= _MIN_STEPS]


class _Worker:
    def __init__(
        self, encoder: SpeakerEncoder, dataset: Dataset, voices: list[np.ndarray], seed: list[int]
    ) -> None:
        self._encoder, self._dataset, self._voices = encoder, dataset, voices
        self._rng = np.random.default_rng(seed)
        self._augmenter, self._analyser = Augmenter(dataset, self._rng), Analyser(RATE)
        weights = np.sqrt([len(steps) for steps in voices])
        self._shares = weights / weights.sum()
        self._batches = batches_from(self._draw)

    def _two_stretches(self, voice: np.ndarray, size: int) -> list[np.ndarray]:
        """Of `size` samples each, with other words as far as the voice has enough."""
        rng, count, stretches = self._rng, -(-size // STEP_SAMPLES), []
        first, apart = rng.integers(len(voice)), min(count, len(voice) // 2)
        for start in first, first + rng.integers(apart, len(voice) - apart + 1):
            version = self._dataset.versions[-1 if rng.random() < _OTHER_LINES else 0]
            steps = voice.take(range(start, start + count), mode="wrap")
            samples = version.reshape(-1, STEP_SAMPLES)[steps].ravel()[:size]
            stretches.append(samples * np.float32(2 ** rng.uniform(-1, 1) / (samples.std() + 1e-6)))
        return stretches

    def _channel(self) -> np.ndarray:
        rng, rooms, channel = self._rng, self._dataset.rooms, self._augmenter.channel()
        if rng.random() >= _REVERBERANT:
            return channel
        recorded = rooms and rng.random() < 0.5
        room = rooms[rng.integers(len(rooms))] if recorded else synthetic_room(rng)
        return channel * room_response(room, ROW_SAMPLES)

    def _pair_of_rows(self, voices: np.ndarray, channel: np.ndarray) -> list[np.ndarray]:
        """The voices in turn, and then again in reverse. Both rows shift the voices alike."""
        augmenter = self._augmenter
        size = augmenter.source_size()
        stretches = [self._two_stretches(self._voices[i], size // _TURNS) for i in voices]
        first, second = zip(*stretches, strict=True)
        other = channel if self._rng.random() < _SAME_CHANNEL else augmenter.channel()
        rows = (first, channel), (second[::-1], other)
        return [augmenter.degrade(np.concatenate(turns), 1, own) for turns, own in rows]

    def _draw(self) -> np.ndarray:
        shape = min(_PAIRS_OF_ROWS, len(self._voices) // _TURNS), _TURNS
        chosen = self._rng.choice(len(self._voices), shape, replace=False, p=self._shares)
        channels = cycle([self._channel() for _ in range(_CHANNELS)])
        rows = np.array([row for own in chosen for row in self._pair_of_rows(own, next(channels))])
        return self._analyser.whole(rows)[:, : _TURNS * _TURN_STEPS * STEP_FRAMES]

    def vectors(self) -> Tensor:
        """A unit vector for each turn of the next batch. Both halves have the same voices."""
        frames = next(self._batches).to(DEVICE)
        with mixed_precision():
            state = [part.to(DEVICE) for part in self._encoder.new_state(len(frames))]
            steps, _ = self._encoder(frames, state)
        turns = steps.float().unflatten(1, (_TURNS, _TURN_STEPS))[:, :, _SETTLING_STEPS:].sum(2)
        return F.normalize(torch.cat([turns[0::2], turns[1::2].flip(1)]).flatten(0, 1), dim=1)

    def __call__(self) -> dict[str, Tensor]:
        vectors = self.vectors()
        itself = torch.eye(len(vectors), device=DEVICE)
        partner = itself.roll(len(vectors) // 2, 0)
        logits = _SCALE * (vectors @ vectors.T - _MARGIN * partner - 100 * itself)
        return {"speaker": F.cross_entropy(logits, partner.argmax(1))}


@torch.no_grad()
def _whiten(encoder: SpeakerEncoder, worker: _Worker) -> None:
    """Weaken the directions that hold most of the power. New voices are then told apart better."""
    vectors = torch.cat([worker.vectors() for _ in range(_WHITENING_BATCHES)])
    powers, axes = torch.linalg.eigh(vectors.T @ vectors)
    matrix = (axes / (1 + powers / powers.mean()).sqrt()) @ axes.T
    encoder.embed.load_state_dict({k: matrix @ v for k, v in encoder.embed.state_dict().items()})


def train_speaker_encoder(
    dataset: Dataset, unsure: Collection[str], steps: int, checkpoint: Path
) -> SpeakerEncoder:
    """`unsure` names the corpora whose speaker ids are not true ones."""
    if len(voices := _voices(dataset, unsure)) < _TURNS:
        raise StreamdError(f"the speaker encoder needs {_TURNS} voices with 3 s of speech each")
    torch.manual_seed(0)
    encoder = SpeakerEncoder().to(DEVICE)
    worker = partial(_Worker, encoder, dataset.in_more_rooms(), voices)
    optimisers = muon_and_adam(encoder, _LEARNING_RATE)
    run_training("speaker encoder", encoder, optimisers, worker, {"speaker": 1}, steps, checkpoint)
    _whiten(encoder, worker([steps]))
    return encoder.cpu().eval()
