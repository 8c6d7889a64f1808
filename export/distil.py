"""Train the network to follow the teacher, with checkpoints."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from .audio import progress
from .batches import Batch, Batches, Material
from .network import Network, Output
from .stages import save
from .tape import OUTSIDE
from .teacher import COMPONENTS, Targets

# Two threads that each make and learn half a batch are faster than two threads in each operator.
_WORKERS = 2
_ROWS = 24
_LEARNING_RATE = 2e-3
_WEIGHT_DECAY = 0.05
_WARM_UP_STEPS = 150
_COOLING_SHARE = 0.5
_CHECKPOINT_STEPS = 250
_LOSS_WEIGHTS = {"components": 3.0, "frames": 0.7, "soft": 0.5, "hard": 0.1, "speech": 0.7}


class Student(nn.Module):
    """The network, and the read-out that only training needs."""

    def __init__(self, labels: int) -> None:
        super().__init__()
        self.network = Network(labels)
        self.components = nn.Linear(self.network.lstm_head.in_features, COMPONENTS)


class _Worker:
    """Draws batches and gives their gradients, carrying each row's state from batch to batch."""

    def __init__(
        self, student: Student, material: Material, targets: Targets, seed: list[int]
    ) -> None:
        self._student, self._targets = student, targets
        self._batches = Batches(material, _ROWS, seed)
        self._state = student.network.new_state(_ROWS)
        self._accents = torch.from_numpy(material.tape.accent)
        self._log_prior = torch.from_numpy(material.prior).float().log()
        speech = targets.logits[torch.from_numpy(material.tape.speech > 0.5)]
        self._logit_scale = speech.std(0).mean()

    def _losses(self, batch: Batch, output: Output, components: Tensor) -> dict[str, Tensor]:
        source, speech = torch.from_numpy(batch.source), torch.from_numpy(batch.speech).float()
        step_weights = speech / (speech.sum() + 1e-3)
        row_weights = step_weights.sum(1)
        pooling = speech / (speech.sum(1, keepdim=True) + 1e-3)

        accents = output.accents.float()
        accents = torch.cat([accents, accents.mean(2, keepdim=True)], 2)
        shares = torch.tensor([0.2, 0.4, 0.4])  # The CNN, the LSTM, and the two fused.
        taught = self._targets.logits[source]
        pooled = torch.einsum("rs,rsml->rml", pooling, accents)
        soft = torch.einsum("rs,rsl->rl", pooling, taught)[:, None].log_softmax(-1)
        divergence = F.kl_div(
            pooled.log_softmax(-1), soft.expand_as(pooled), reduction="none", log_target=True
        )

        # An accent outside the classes is taught as all of them alike.
        truth = self._accents[source]
        known = (truth[..., None] == torch.arange(pooled.shape[2])).float()
        known = torch.einsum("rs,rsl->rl", pooling, known)
        outside = (pooling * (truth == OUTSIDE)).sum(1, keepdim=True)
        hard = (known[:, None] * (pooled + self._log_prior).log_softmax(-1)).sum(-1)
        hard += outside * pooled.log_softmax(-1).mean(-1)

        misses = ((accents - taught[:, :, None]) / self._logit_scale).square().mean(-1) @ shares
        errors = (components - self._targets.components[source]).float().square().mean(-1)
        return {
            "components": (errors * step_weights).sum(),
            "frames": (misses * step_weights).sum(),
            "soft": divergence.sum(-1) @ shares @ row_weights,
            "hard": -hard @ shares @ row_weights,
            "speech": F.binary_cross_entropy_with_logits(output.speech.float(), speech),
        }

    def gradients(self) -> tuple[tuple[Tensor, ...], dict[str, Tensor]]:
        batch = self._batches.draw()
        carried = torch.from_numpy(~batch.fresh)[:, None, None]
        with torch.autocast("cpu", torch.bfloat16):
            state = [part * carried for part in self._state]
            output = self._student.network(torch.from_numpy(batch.frames), state)
            components = self._student.components(output.hidden[-1])
        self._state = [part.detach() for part in output.state]
        losses = self._losses(batch, output, components)
        total = torch.stack([losses[name] * w for name, w in _LOSS_WEIGHTS.items()]).sum()
        return torch.autograd.grad(total / _WORKERS, list(self._student.parameters())), losses


def _optimisers(student: Student) -> list[torch.optim.Optimizer]:
    """Muon for the hidden matrices, shared among the workers, and AdamW for the rest."""
    matrices = [p for name, p in student.named_parameters() if p.ndim == 2 and "head" not in name]
    rest = [p for p in student.parameters() if not any(p is matrix for matrix in matrices)]
    muons = [
        torch.optim.Muon(
            matrices[i::_WORKERS], weight_decay=_WEIGHT_DECAY, adjust_lr_fn="match_rms_adamw"
        )
        for i in range(_WORKERS)
    ]
    return [*muons, torch.optim.AdamW(rest, betas=(0.9, 0.98), weight_decay=0)]


def distil(material: Material, targets: Targets, steps: int, checkpoint: Path) -> Network:
    """Train to `steps` in all, going on from `checkpoint` if it exists."""
    torch.manual_seed(0)
    torch.set_num_threads(1)
    student = Student(len(material.tape.labels))
    optimisers, done = _optimisers(student), 0
    parts: list[nn.Module | torch.optim.Optimizer] = [student, *optimisers]
    if checkpoint.exists():
        done, *saved = torch.load(checkpoint)
        for part, state in zip(parts, saved, strict=True):
            part.load_state_dict(state)

    workers = [_Worker(student, material, targets, [done, i]) for i in range(_WORKERS)]
    bar = progress(range(done, steps), "distilling", total=steps, initial=done)
    averages: dict[str, float] = {}
    with ThreadPoolExecutor(_WORKERS) as pool:
        for step in bar:
            gradients, losses = zip(*pool.map(_Worker.gradients, workers), strict=True)
            for parameter, *shares in zip(student.parameters(), *gradients, strict=True):
                parameter.grad = sum(shares[1:], shares[0])
            nn.utils.clip_grad_norm_(student.parameters(), 2.0, error_if_nonfinite=True)
            rate = min((step + 1) / _WARM_UP_STEPS, 1, (1 - step / steps) / _COOLING_SHARE)
            for optimiser in optimisers:
                optimiser.param_groups[0]["lr"] = _LEARNING_RATE * rate
            list(pool.map(lambda optimiser: optimiser.step(), optimisers))

            for name, loss in losses[0].items():
                averages[name] = 0.99 * averages.get(name, loss.item()) + 0.01 * loss.item()
            bar.set_postfix(averages, refresh=False)
            if (step + 1) % _CHECKPOINT_STEPS == 0 or step + 1 == steps:
                save(checkpoint, [step + 1, *(part.state_dict() for part in parts)])
    return student.network.eval()
