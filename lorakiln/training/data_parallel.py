"""Trains one adapter as one of several processes, or alone, and resumes from checkpoints."""

import math
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice
from typing import NamedTuple

import torch
from torch import Tensor, distributed
from torch.nn.utils import clip_grad_norm_

from lorakiln.models.chat import Sample
from lorakiln.models.hardware import training_tokens
from lorakiln.schemas.errors import ConfigError
from lorakiln.store.checkpoints import Checkpoints
from lorakiln.training.budget import TokenBudget
from lorakiln.training.model import PackedModel
from lorakiln.training.optimizer import BETAS, MAX_GRADIENT_NORM
from lorakiln.training.packing import as_trees, pack

CHECKPOINTS = 10
CHECKPOINT_SECONDS = 600
"""A run has CHECKPOINTS of them, or more if they would be further apart than this."""
_MOMENTS = ("step", "exp_avg", "exp_avg_sq")

Batch = Sequence[list[Sample]]
"""A batch is a step's groups of samples, which are dealt out to the processes."""


class Trained(NamedTuple):
    weights_rp: Tensor
    losses_s: Tensor
    tokens: int


def place() -> tuple[int, int]:
    """Returns this process's rank in torch's default process group, and the group's size."""
    is_grouped = distributed.is_initialized()
    return (distributed.get_rank(), distributed.get_world_size()) if is_grouped else (0, 1)


@dataclass(frozen=True)
class DataParallelRun:
    model: PackedModel
    initial_rp: Tensor
    alpha: float
    learning_rate: float
    """The rate starts here, and falls linearly to zero."""
    steps: int
    checkpoints: Checkpoints
    section: str
    """Names the settings that a message should point to."""
    budget: TokenBudget | None = None
    """A step that is larger takes several passes. Unset, it is the device's usual budget."""

    def train(
        self,
        batches: Iterable[Batch],
        on_step: Callable[[int], None] = lambda done: None,
        until: float = math.inf,
    ) -> Trained | None:
        """Trains from the last checkpoint, with the same result for any number of processes.

        At `until`, in seconds since the epoch, it writes a checkpoint and returns None.
        """
        (rank, world_size), device = place(), self.model.base.device
        weights_rp = self.initial_rp.to(device, copy=True).requires_grad_()
        optimizer = torch.optim.Adam([weights_rp], betas=BETAS)
        budget = self.budget or TokenBudget(training_tokens(self.model.base))
        losses_s = torch.zeros(self.steps, dtype=torch.float32)
        tokens, saved_at = 0, time.monotonic()
        # All read this before any can finish a step, so all start from the same one.
        if done := self.checkpoints.last_step():
            saved = {name: torch.tensor(v) for name, v in self.checkpoints.read(done).items()}
            weights_rp.data.copy_(saved["weights"])
            losses_s, moments = saved["losses"], {name: saved[name] for name in _MOMENTS}
            optimizer.load_state_dict(optimizer.state_dict() | {"state": {0: moments}})

        for step, batch in enumerate(islice(batches, self.steps)):
            tokens += sum(len(s.tokens) - 1 for group in batch for s in group)
            if step < done:
                continue
            work = partial(self._gradient, weights_rp, batch, batch[rank::world_size], budget)
            gradient_rp, loss = budget.retry_on_oom(work)
            figures = torch.stack([loss, loss.new_tensor(time.time() >= until)])
            if world_size > 1:
                distributed.all_reduce(gradient_rp)
                distributed.all_reduce(figures)
            weights_rp.grad, (losses_s[step], is_late) = gradient_rp, figures.tolist()
            if not clip_grad_norm_(weights_rp, MAX_GRADIENT_NORM).isfinite():
                raise ConfigError(
                    f"the loss is not finite; try a lower {self.section}.learning_rate"
                )
            optimizer.param_groups[0]["lr"] = self.learning_rate * (1 - step / self.steps)
            optimizer.step()
            is_due = (step + 1) % math.ceil(self.steps / CHECKPOINTS) == 0
            if rank == 0 and (
                is_due or is_late or time.monotonic() > saved_at + CHECKPOINT_SECONDS
            ):
                state = {"weights": weights_rp, "losses": losses_s, **optimizer.state[weights_rp]}
                arrays = {name: tensor.detach().cpu().numpy() for name, tensor in state.items()}
                self.checkpoints.put(step + 1, arrays)
                saved_at = time.monotonic()
            on_step(step + 1)
            if is_late and step + 1 < self.steps:
                return None
        return Trained(weights_rp.detach(), losses_s, tokens)

    def _gradient(
        self, weights_rp: Tensor, batch: Batch, own: Batch, budget: TokenBudget
    ) -> tuple[Tensor, Tensor]:
        """Returns this process's terms of the whole batch's mean loss, and of its gradient."""
        gradient_rp, total = torch.zeros_like(weights_rp), weights_rp.new_zeros(())
        targets = sum(len(s.tokens) - s.first_target for group in batch for s in group)
        for samples in budget.passes([chain(*own)]):
            row = pack([as_trees(samples[0])], [0], weights_rp.device)
            loss_l = self.model.losses(weights_rp[None], self.alpha / len(weights_rp), row)
            loss = loss_l[: row.bounds[-1]].sum() / targets
            gradient_rp += torch.autograd.grad(loss, weights_rp)[0]
            total += loss.detach()
        return gradient_rp, total
