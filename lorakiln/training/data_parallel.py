"""Trains one set of weights as one of several processes, or alone, and resumes from checkpoints."""

import math
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice
from typing import Generic, NamedTuple, Protocol, TypeVar

import torch
from torch import Tensor, distributed
from torch.nn.utils import clip_grad_norm_

from lorakiln.models.chat import Sample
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

Group = TypeVar("Group", contravariant=True)
"""A step's batch is several groups of samples, which are dealt out to the processes."""
Batch = Sequence[list[Sample]]


class Objective(Protocol[Group]):
    def gradient(
        self, weights: Tensor, batch: Sequence[Group], own: Sequence[Group]
    ) -> tuple[Tensor, Tensor]:
        """Returns its own groups' terms of the whole batch's gradient, and of its loss."""

    def tokens(self, group: Group) -> int: ...


class Trained(NamedTuple):
    weights: Tensor
    losses_s: Tensor
    tokens: int


def place() -> tuple[int, int]:
    """Returns this process's rank in torch's default process group, and the group's size."""
    is_grouped = distributed.is_initialized()
    return (distributed.get_rank(), distributed.get_world_size()) if is_grouped else (0, 1)


@dataclass(frozen=True)
class DataParallelRun(Generic[Group]):
    objective: Objective[Group]
    initial: Tensor
    """Lies on the device that trains."""
    learning_rate: float
    """The rate starts here, and falls linearly to zero."""
    steps: int
    checkpoints: Checkpoints
    advice: str
    """Says what to do if the loss isn't finite."""

    def train(
        self,
        batches: Iterable[Sequence[Group]],
        on_step: Callable[[int], None] = lambda done: None,
        until: float = math.inf,
    ) -> Trained | None:
        """Trains from the last checkpoint, with the same result for any number of processes.

        At `until`, in seconds since the epoch, it writes a checkpoint and returns None.
        """
        (rank, world_size), weights = place(), self.initial.clone().requires_grad_()
        optimizer = torch.optim.Adam([weights], betas=BETAS)
        losses_s = torch.zeros(self.steps, dtype=torch.float32)
        tokens, saved_at = 0, time.monotonic()
        # All read this before any can finish a step, so all start from the same one.
        if done := self.checkpoints.last_step():
            saved = {name: torch.tensor(v) for name, v in self.checkpoints.read(done).items()}
            weights.data.copy_(saved["weights"])
            losses_s, moments = saved["losses"], {name: saved[name] for name in _MOMENTS}
            optimizer.load_state_dict(optimizer.state_dict() | {"state": {0: moments}})

        for step, batch in enumerate(islice(batches, self.steps)):
            tokens += sum(map(self.objective.tokens, batch))
            if step < done:
                continue
            gradient, loss = self.objective.gradient(weights, batch, batch[rank::world_size])
            figures = torch.stack([loss, loss.new_tensor(time.time() >= until)])
            if world_size > 1:
                distributed.all_reduce(gradient)
                distributed.all_reduce(figures)
            weights.grad, (losses_s[step], is_late) = gradient, figures.tolist()
            if not clip_grad_norm_(weights, MAX_GRADIENT_NORM).isfinite():
                raise ConfigError(f"the loss is not finite; {self.advice}")
            optimizer.param_groups[0]["lr"] = self.learning_rate * (1 - step / self.steps)
            optimizer.step()
            is_due = (step + 1) % math.ceil(self.steps / CHECKPOINTS) == 0
            if rank == 0 and (
                is_due or is_late or time.monotonic() > saved_at + CHECKPOINT_SECONDS
            ):
                state = {"weights": weights, "losses": losses_s, **optimizer.state[weights]}
                arrays = {name: tensor.detach().cpu().numpy() for name, tensor in state.items()}
                self.checkpoints.put(step + 1, arrays)
                saved_at = time.monotonic()
            on_step(step + 1)
            if is_late and step + 1 < self.steps:
                return None
        return Trained(weights.detach(), losses_s, tokens)


@dataclass(frozen=True)
class AdapterLoss:
    """Implements `Objective`: the mean loss of a batch's targets, under one adapter."""

    model: PackedModel
    alpha: float
    budget: TokenBudget
    """A step that is larger takes several passes."""

    def gradient(self, weights: Tensor, batch: Batch, own: Batch) -> tuple[Tensor, Tensor]:
        return self.budget.retry_on_oom(partial(self._gradient, weights, batch, own))

    def tokens(self, group: list[Sample]) -> int:
        return sum(len(sample.tokens) - 1 for sample in group)

    def _gradient(self, weights_rp: Tensor, batch: Batch, own: Batch) -> tuple[Tensor, Tensor]:
        gradient_rp, total = torch.zeros_like(weights_rp), weights_rp.new_zeros(())
        targets = sum(len(s.tokens) - s.first_target for group in batch for s in group)
        for samples in self.budget.passes([chain(*own)]):
            row = pack([as_trees(samples[0])], [0], weights_rp.device)
            loss_l = self.model.losses(weights_rp[None], self.alpha / len(weights_rp), row)
            loss = loss_l[: row.bounds[-1]].sum() / targets
            gradient_rp += torch.autograd.grad(loss, weights_rp)[0]
            total += loss.detach()
        return gradient_rp, total
