"""What training batches are made of: the corpus, other sounds, and channels."""

import copy
from collections.abc import Mapping

import numpy as np

from ..data.corpus import FOREIGN, Corpus
from .channels import random_channel, room_response, synthetic_room
from .sounds import non_speech

ROW_SAMPLES = 45056  # A row of a batch at its highest tempo, and a quick size for an FFT.
_CHANNELS = 2000
_MORE_ROOMS_ONE_IN = 4
_FOREIGN_FACTOR = 2


class Dataset:
    """Threads share it.

    `other_lines` is the corpus's samples through other lines and codecs. `factors` weighs the
    speech of corpora, by their names.
    """

    def __init__(
        self,
        corpus: Corpus,
        noises: list[np.ndarray],
        rooms: list[np.ndarray],
        other_lines: np.ndarray | None = None,
        factors: Mapping[str, float] | None = None,
    ) -> None:
        self.corpus, self.rooms = corpus, rooms
        self.versions = [corpus.samples, *([] if other_lines is None else [other_lines])]
        self.sounds = non_speech(noises)
        rng = np.random.default_rng(0)
        self.channels = [random_channel(rng, rooms, ROW_SAMPLES) for _ in range(_CHANNELS)]
        self.has_foreign = bool((corpus.accent == FOREIGN).any())
        self.weight = corpus.by_step([(factors or {}).get(c.corpus, 1.0) for c in corpus.clips])

        # Rare accents are drawn more often, though not as often as common ones.
        labelled = corpus.accent >= 0
        accents = corpus.accent[labelled]
        weights = np.where(corpus.accent == FOREIGN, _FOREIGN_FACTOR, 1) * self.weight
        sizes = np.bincount(accents, weights[labelled])
        weights[labelled] *= (0.7 * sizes.max() / sizes[accents]) ** 0.45
        shares = np.bincount(accents, weights[labelled])
        self.prior = shares / shares.sum()
        self._cumulative = np.cumsum(weights) / weights.sum()

    def random_step(self, rng: np.random.Generator) -> int:
        return int(np.searchsorted(self._cumulative, rng.random()))

    def random_version(self, rng: np.random.Generator) -> np.ndarray:
        """The corpus's samples, as recorded or through other lines."""
        return self.versions[rng.integers(len(self.versions))]

    def in_more_rooms(self) -> Dataset:
        """A copy in which some of the channels lead through a synthetic room as well."""
        changed, rng = copy.copy(self), np.random.default_rng(1)
        changed.channels = list(self.channels)
        for i in range(0, len(self.channels), _MORE_ROOMS_ONE_IN):
            changed.channels[i] = self.channels[i] * room_response(synthetic_room(rng), ROW_SAMPLES)
        return changed
