"""Training batches: augmented stretches of the corpus, through the real feature kernels."""

from typing import NamedTuple

import numpy as np
import soxr

from streamd.features.analyser import Analyser
from streamd.features.gate import processed_blocks

from ..data.audio import RATE, STEP_SAMPLES
from ..nets.network import BLOCK_FRAMES, DELAY_STEPS, STEP_FRAMES
from .augmenter import Augmenter
from .channels import log_uniform
from .dataset import ROW_SAMPLES, Dataset

STEPS = 128
_MAX_TEMPO = 1.1
_MARGIN_STEPS = 2 * STEPS  # So that no stretch runs off the end of the corpus.
_FROM_CLIP_START = 0.25  # The share of new rows that start where an utterance does.


class Batch(NamedTuple):
    frames: np.ndarray  # [rows, STEPS * STEP_FRAMES, columns]
    source: np.ndarray  # [rows, STEPS]: the step of the corpus that each output refers to.
    speech: np.ndarray  # [rows, STEPS]
    fresh: np.ndarray  # [rows]: start from the zero state, not from the row's last one.
    samples: np.ndarray  # [rows, ROW_SAMPLES] at RATE: what the frames were computed from.
    positions: np.ndarray  # [rows, STEPS]: the step of `samples` that each output refers to.


def _gated(row: Batch, processed: np.ndarray) -> Batch:
    """With the steps that the quiet gate skips moved to the end, so that the sounds on either side
    of a quiet stretch meet, as they do in the engine."""
    order = np.argsort(~processed, kind="stable")
    frames = row.frames.reshape(STEPS, STEP_FRAMES, -1)[order].reshape(row.frames.shape)
    outputs = np.r_[:DELAY_STEPS, order[:-DELAY_STEPS] + DELAY_STEPS].clip(max=STEPS - 1)
    return row._replace(
        frames=frames,
        source=row.source[outputs],
        speech=row.speech[outputs],
        positions=row.positions[outputs],
    )


class Batches:
    """Each row is a stream that goes on from batch to batch, as streams do when served."""

    def __init__(self, dataset: Dataset, rows: int, seed: list[int], rate: int = RATE) -> None:
        self._dataset, self._rng = dataset, np.random.default_rng(seed)
        self._augmenter, self._analyser = Augmenter(dataset, self._rng), Analyser(rate)
        self._resume: list[tuple[int, int] | None] = [None] * rows
        self._last_start = len(dataset.corpus.speech) - _MARGIN_STEPS
        self._clip_starts = np.cumsum([0, *map(len, dataset.corpus.audio)]) // STEP_SAMPLES

    def _new_start(self) -> int:
        start = self._dataset.random_step(self._rng)
        if self._rng.random() < _FROM_CLIP_START:
            start = self._clip_starts[np.searchsorted(self._clip_starts, start, "right") - 1]
        return min(start, self._last_start)

    def _row(self, row: int) -> Batch:
        rng, augmenter, corpus = self._rng, self._augmenter, self._dataset.corpus
        resume, self._resume[row] = self._resume[row], None
        start, size = resume or (self._new_start(), augmenter.source_size())
        # Dropping or repeating frames changes the tempo apart from the voice.
        tempo = log_uniform(rng, 1 / _MAX_TEMPO, _MAX_TEMPO)
        pace = tempo * size / ROW_SAMPLES
        delayed = np.arange(STEPS) - DELAY_STEPS + 0.5
        offsets = delayed * pace  # In steps of the corpus.
        source = start + offsets.clip(0).astype(int)
        speech = np.where(offsets > 0, corpus.speech[source], 0)

        if not resume and rng.random() < 0.12:
            samples, level, speech = augmenter.sound(size, 1), 1.0, np.zeros(STEPS)
        else:
            samples = self._dataset.random_version(rng)[start * STEP_SAMPLES :][:size].copy()
            level = float(samples.std()) + 1e-4
            if rng.random() < 0.12:  # The speaker stops, or has not begun.
                first, last = np.sort(rng.integers(-STEPS // 2, 3 * STEPS // 2, 2).clip(0))
                gap = slice(first * STEP_SAMPLES, last * STEP_SAMPLES)
                samples[gap] = augmenter.sound(size, level * rng.choice([0, 0.03, 0.3, 1]))[gap]
                speech[(offsets >= first) & (offsets < last)] = 0
            following = start + int(STEPS * pace)
            same_speaker = corpus.speaker[following + STEPS // 2] == corpus.speaker[start]
            if same_speaker and following <= self._last_start and rng.random() < 0.4:
                self._resume[row] = following, size

        samples = augmenter.degrade(samples, level, augmenter.channel())
        processed = processed_blocks(samples, RATE, BLOCK_FRAMES).repeat(BLOCK_FRAMES)
        frames = self._analyser.whole(soxr.resample(samples, RATE, self._analyser.rate)[None])[0]
        chosen = (np.arange(STEPS * STEP_FRAMES) * tempo).astype(int)
        fresh = np.array(not resume and rng.random() < 0.6)
        positions = (delayed * tempo).clip(0).astype(int)
        whole = Batch(frames[chosen], source, speech, fresh, samples, positions)
        return _gated(whole, processed[chosen[::STEP_FRAMES]])

    def draw(self) -> Batch:
        rows = [self._row(row) for row in range(len(self._resume))]
        return Batch(*map(np.stack, zip(*rows, strict=True)))
