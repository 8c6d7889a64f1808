"""What the members' heads read, for clean and augmented stretches of the corpus."""

from concurrent.futures import ThreadPoolExecutor
from itertools import groupby
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from streamd.inference.sessions import open_session

from ..augment.augmenter import Augmenter
from ..augment.batches import STEPS, Batches
from ..augment.dataset import Dataset
from ..compute import WORKERS
from ..data.audio import STEP_SAMPLES, mu_law, progress
from ..data.stages import Stages
from ..nets.network import MEMBERS, Network
from ..packaging.folder import WINDOW_SAMPLES

EXPERT = "expert"
_SPEAKER_WINDOWS = 8  # In each pass, times the weight of the speaker's corpus.
_NETWORK_PASSES = 4  # Over the corpus, with other noises and voices each time.
_LEAST_ROWS, _MOST_ROWS, _BATCH_ROWS = 1000, 6000, 32
_MIN_SPEECH_STEPS = 12


class Embeddings(NamedTuple):
    steps: np.ndarray  # For each row, a step of the corpus that it holds.
    values: Tensor  # [rows, width]


def _embed_windows(expert: bytes, dataset: Dataset) -> tuple[Tensor, Tensor]:
    corpus, session = dataset.corpus, open_session(expert)
    pieces = corpus.pieces(WINDOW_SAMPLES // STEP_SAMPLES)
    speakers = [list(own) for _, own in groupby(pieces, lambda piece: corpus.speaker[piece[0]])]

    def of_speaker(number: int) -> list[tuple[int, np.ndarray]]:
        own, found, rng = speakers[number], [], np.random.default_rng(number)
        augment, other_lines = Augmenter(dataset, rng).window, dataset.versions[-1]
        passes = [(mu_law, corpus.samples), (augment, other_lines), (augment, corpus.samples)]
        count = max(round(_SPEAKER_WINDOWS * dataset.weight[own[0][0]]), 1)
        for change, version in passes:
            for i in rng.permutation(len(own))[:count]:
                samples = change(version.reshape(-1, STEP_SAMPLES)[own[i]].ravel())[:WINDOW_SAMPLES]
                if len(own[i]) >= _MIN_SPEECH_STEPS:
                    found.append((own[i][0], *session.run(["embedding"], {"samples": samples})))
        return found

    with ThreadPoolExecutor(WORKERS) as pool:
        found = progress(pool.map(of_speaker, range(len(speakers))), "expert", total=len(speakers))
        steps, embeddings = zip(*(window for own in found for window in own), strict=True)
    return torch.tensor(steps), torch.from_numpy(np.array(embeddings))


def expert_embeddings(expert: bytes, dataset: Dataset, stages: Stages) -> Embeddings:
    """Of windows of each labelled or foreign speaker."""
    steps, values = stages.given(expert).cached("embedded", lambda: _embed_windows(expert, dataset))
    return Embeddings(steps.numpy(), values)


@torch.no_grad()
def _pool(network: Network, dataset: Dataset) -> tuple[Tensor, Tensor]:
    torch.set_num_threads(1)  # On a busy machine, threads that wait for each other are far slower.
    corpus, batches = dataset.corpus, Batches(dataset, _BATCH_ROWS, [0])
    rows = np.clip(_NETWORK_PASSES * len(corpus.speech) // STEPS, _LEAST_ROWS, _MOST_ROWS)
    steps, means = [], []
    for _ in progress(range(rows // _BATCH_ROWS), "network"):
        batch = batches.draw()
        output = network(torch.from_numpy(batch.frames), network.new_state(_BATCH_ROWS))
        hidden = torch.stack(output.hidden, 2)
        for source, speech, own in zip(batch.source, batch.speech, hidden, strict=True):
            for speaker in np.unique(corpus.speaker[source]):
                kept = (corpus.speaker[source] == speaker) & (speech > 0.5)
                if kept.sum() >= _MIN_SPEECH_STEPS:
                    steps.append(source[kept][0])
                    means.append(own[kept].mean(0))
    return torch.tensor(steps), torch.stack(means)


def network_embeddings(network: Network, dataset: Dataset, stages: Stages) -> dict[str, Embeddings]:
    """For each member, its mean over each speaker in each augmented stretch. `stages` must be
    given what identifies the network."""
    steps, means = stages.cached("pooled", lambda: _pool(network, dataset))
    return {name: Embeddings(steps.numpy(), means[:, i]) for i, name in enumerate(MEMBERS)}
