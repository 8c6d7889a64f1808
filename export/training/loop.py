"""The training loop: a worker on each core, a learning rate that decays, and checkpoints."""

from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from itertools import batched, cycle
from pathlib import Path

import torch
from torch import Tensor, nn

from ..compute import DEVICE, PRECISION, WORKER_SETS, WORKERS
from ..data.audio import progress
from ..data.stages import save

_WARM_UP_STEPS = 150
_DECAY_SHARE = 0.5
_CHECKPOINT_STEPS = 250
_WEIGHT_DECAY = 0.05

type Worker = Callable[[], dict[str, Tensor]]  # Draws a batch, and gives its losses by name.


def muon_and_adam(module: nn.Module, rate: float) -> list[torch.optim.Optimizer]:
    """Muon for the hidden matrices, shared among the workers, and AdamW for the rest."""
    if torch.bfloat16 != PRECISION:  # Muon always computes in it, and would take 10 s for a step.
        return [torch.optim.AdamW(module.parameters(), rate, (0.9, 0.98))]
    matrices = [p for name, p in module.named_parameters() if p.ndim == 2 and "head" not in name]
    rest = [p for p in module.parameters() if not any(p is matrix for matrix in matrices)]
    muons = [
        torch.optim.Muon(matrices[i::WORKERS], rate, _WEIGHT_DECAY, adjust_lr_fn="match_rms_adamw")
        for i in range(WORKERS)
    ]
    return [*muons, torch.optim.AdamW(rest, rate, (0.9, 0.98), weight_decay=0)]


def run_training(
    doing: str,
    student: nn.Module,
    optimisers: list[torch.optim.Optimizer],
    new_worker: Callable[[list[int]], Worker],
    weights: Mapping[str, float],
    steps: int,
    checkpoint: Path,
    at_checkpoint: Callable[[int], None] = lambda step: None,
) -> None:
    """Train to `steps` in all, resuming from `checkpoint` if it exists.

    `new_worker` is given a seed. Each optimiser's own learning rate is its peak.
    """
    torch.set_num_threads(1)
    parts: list[nn.Module | torch.optim.Optimizer] = [student, *optimisers]
    parameters, done = [p for p in student.parameters() if p.requires_grad], 0
    if checkpoint.exists():
        done, *saved = torch.load(checkpoint, DEVICE)
        for part, state in zip(parts, saved, strict=True):
            part.load_state_dict(state)

    def gradients_of(worker: Worker) -> tuple[tuple[Tensor, ...], dict[str, Tensor]]:
        losses = worker()
        total = torch.stack([loss * weights[name] for name, loss in losses.items()]).sum()
        return torch.autograd.grad(total / WORKERS, parameters), losses

    workers = [new_worker([done, i]) for i in range(WORKERS * WORKER_SETS)]
    sets = cycle(batched(workers, WORKERS, strict=True))
    bar = progress(range(done, steps), doing, total=steps, initial=done)
    averages: dict[str, float] = {}
    with ThreadPoolExecutor(WORKERS) as pool:
        for step in bar:
            gradients, losses = zip(*pool.map(gradients_of, next(sets)), strict=True)
            for parameter, *shares in zip(parameters, *gradients, strict=True):
                parameter.grad = sum(shares[1:], shares[0])
            nn.utils.clip_grad_norm_(parameters, 2.0, error_if_nonfinite=True)
            rate = min((step + 1) / _WARM_UP_STEPS, 1, (1 - step / steps) / _DECAY_SHARE)
            for optimiser in optimisers:
                optimiser.param_groups[0]["lr"] = optimiser.defaults["lr"] * rate
            list(pool.map(lambda optimiser: optimiser.step(), optimisers))

            for name, loss in losses[0].items():
                averages[name] = 0.99 * averages.get(name, loss.item()) + 0.01 * loss.item()
            bar.set_postfix(averages, refresh=False)
            if (step + 1) % _CHECKPOINT_STEPS == 0 or step + 1 == steps:
                at_checkpoint(step + 1)
                save(checkpoint, [step + 1, *(part.state_dict() for part in parts)])
