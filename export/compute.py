"""Where training runs: on a GPU if there is one, and else on two cores."""

import os
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.utils.data import DataLoader, IterableDataset

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
_ON_GPU = DEVICE.type == "cuda"
# Two threads that each make and learn half a batch are faster than two threads in each operator.
WORKERS = 2
# A GPU learns a batch faster than a core makes it, so several sets of workers take turns.
WORKER_SETS = max(min((os.cpu_count() or 1) // WORKERS - 1, 3), 1) if _ON_GPU else 1

# Without these instructions, bfloat16 is many times slower than float32.
_BFLOAT16 = "avx512_bf16", "amx_bf16", "bf16"
_HAS_BFLOAT16 = _ON_GPU or any(map(torch.cpu.get_capabilities().get, _BFLOAT16))
PRECISION = torch.bfloat16 if _HAS_BFLOAT16 else torch.float32


def mixed_precision() -> torch.autocast:
    return torch.autocast(DEVICE.type, torch.bfloat16, enabled=_HAS_BFLOAT16)


class _Draws(IterableDataset):
    def __init__(self, draw: Callable[[], Any]) -> None:
        self._draw = draw

    def __iter__(self) -> Iterator[Any]:
        while True:
            yield self._draw()


def batches_from(draw: Callable[[], Any]) -> Iterator[Any]:
    """What `draw` returns, again and again, with tensors for its arrays. Beside a GPU, they are
    made ahead in another process, which is forked so that it shares the corpus."""
    loader = DataLoader(
        _Draws(draw),
        batch_size=None,
        num_workers=int(_ON_GPU),
        multiprocessing_context="fork" if _ON_GPU else None,
    )
    return iter(loader)
