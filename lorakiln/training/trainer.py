"""Trains many adapters at once: one forward and backward pass takes a step of each."""

import math
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import islice, pairwise
from statistics import fmean

import torch
from torch import Tensor

from lorakiln.models.hardware import keep_freed_memory, to_device, training_tokens
from lorakiln.schemas.adapter import Adapter
from lorakiln.schemas.config import Train
from lorakiln.schemas.records import Fit
from lorakiln.training.budget import TokenBudget
from lorakiln.training.dataset import AdapterDataset, Step
from lorakiln.training.distillation import soft_losses
from lorakiln.training.model import PackedModel
from lorakiln.training.optimizer import MultiAdam
from lorakiln.training.packing import Pack, pack
from lorakiln.training.recall import recalls
from lorakiln.training.resting import Resting

_FIRST_ROUND_SHARE = 0.8
"""First rounds are about this share of the work. Progress counts the rest at an adapter's end."""
_SPARE_SLOTS = 1.5
"""Slots outnumber the steps that fill a pass by this factor, since steps share their prefixes and
some adapters await a check."""


class AdapterState:
    """Holds what is left of one adapter's training, and what it has done so far."""

    slot: int

    def __init__(self, index: int, dataset: AdapterDataset, recipe: Train) -> None:
        self.index = index
        self.dataset = dataset
        self.steps = deque(dataset.round(0, recipe))
        """Holds the rest of its round. With no step left, it awaits a check of its recall."""
        self.planned_steps = len(self.steps)
        self.check_tokens = sum(len(pair.tokens) - 1 for pair in dataset.pairs)
        self.rounds = 1
        self.losses: list[float] = []
        self.tokens = 0
        self._resting = Resting(dataset, recipe.fitted) if recipe.fitted else None

    @property
    def first_round_left(self) -> float:
        return len(self.steps) / self.planned_steps if self.rounds == 1 else 0

    def took_step(self, losses: Sequence[float]) -> None:
        """Records the losses of the first step's targets, and moves on."""
        step = self.steps.popleft()
        self.tokens += step.tokens
        self.losses.append(fmean(losses))
        if self._resting:
            self._resting.note(step, losses)
            # The next step stays as it is, since the host has already prepared it.
            while len(self.steps) > 1:
                self.steps[1] = self._resting.thinned(self.steps[1])
                if self.steps[1].samples:
                    break
                del self.steps[1]


class Trainer:
    def __init__(self, model: PackedModel, recipe: Train, tokens_per_pass: int | None) -> None:
        keep_freed_memory()
        self._model = model
        self._recipe = recipe
        self._scale = recipe.alpha / recipe.rank
        self._budget = TokenBudget(tokens_per_pass or training_tokens(model.base), model.release)
        self._seconds_per_token = math.inf
        self._initial_rp = model.layout.initial(recipe.rank, recipe.seed).to(model.base.device)

    def fit(
        self,
        datasets: Sequence[AdapterDataset],
        advance: Callable[[float], None],
        until: float = math.inf,
    ) -> Iterator[tuple[int, Adapter, Fit]]:
        """Yields each adapter, with its dataset's index, as soon as it is done.

        Only as many are active as fill a pass, which is all that a crash can lose. After the first,
        none is begun that would likely end after `until`, in seconds since the epoch. `advance` is
        called with the progress, in adapters. A loss or gradient that isn't finite raises
        FloatingPointError before it has changed any adapter.
        """
        states = [AdapterState(n, each, self._recipe) for n, each in enumerate(datasets)]
        if not states:
            return
        step_tokens = fmean(step.tokens for state in states for step in state.steps)
        slots = min(len(states), math.ceil(_SPARE_SLOTS * self._budget.tokens / step_tokens))
        optimizer = MultiAdam(self._initial_rp, slots, self._recipe, self._model.kernels)
        # The longest go first, so that the last passes are still full.
        waiting = deque(sorted(states, key=lambda state: -state.planned_steps))
        active: list[AdapterState] = []
        while True:
            while waiting and optimizer.free:
                if len(waiting) < len(states) and not self._admits(waiting[0], active, until):
                    break
                waiting[0].slot = optimizer.allocate()
                active.append(waiting.popleft())
            if not active:
                return
            if due := self._due_for_check(active):
                check = partial(self._check, due, optimizer)
                for state, adapter, fit in self._budget.retry_on_oom(check):
                    active.remove(state)
                    optimizer.free.add(state.slot)
                    advance(1 - _FIRST_ROUND_SHARE)
                    yield state.index, adapter, fit
            else:
                before = sum(state.first_round_left for state in active)
                self._budget.retry_on_oom(partial(self._step, active, optimizer))
                advance(_FIRST_ROUND_SHARE * (before - sum(s.first_round_left for s in active)))

    def _admits(self, candidate: AdapterState, active: list[AdapterState], until: float) -> bool:
        """Says whether the next pass has room, and the candidate would likely end in time."""
        if _next_tokens(active) >= self._budget.tokens:
            return False
        if until == math.inf or not active:
            return time.time() < until
        tokens = sum(step.tokens for state in [*active, candidate] for step in state.steps)
        return time.time() + tokens / _FIRST_ROUND_SHARE * self._seconds_per_token < until

    def _due_for_check(self, active: list[AdapterState]) -> list[AdapterState]:
        """Returns the adapters to check, once they fill a pass or match the next training pass."""
        due = [state for state in active if not state.steps]
        enough = min(self._budget.tokens, _next_tokens(active))
        return due if sum(state.check_tokens or math.inf for state in due) >= enough else []

    def _next_pass(self, active: list[AdapterState]) -> list[AdapterState]:
        """Returns the adapters whose next steps fit the token budget, and at least one."""
        room = self._budget.tokens
        states: list[AdapterState] = []
        for state in (state for state in active if state.steps):
            if not states or len(state.steps[0].trees) <= room:
                states.append(state)
                room -= len(state.steps[0].trees)
        self._budget.last_pass = self._budget.tokens - room if len(states) > 1 else 0
        return states

    def _step(self, active: list[AdapterState], optimizer: MultiAdam) -> None:
        """Takes a step of the adapters that fit one pass.

        With the base's weights W frozen, each adapter (A, B) descends the loss of its own batch:

            L(A, B) = -mean_t log P(x_t | x_<t; W + scale B A)

        An adapter reaches only its own tokens, so the gradient of the losses' sum is each one's.
        """
        began, states = time.monotonic(), self._next_pass(active)
        steps, slots = [state.steps[0] for state in states], [state.slot for state in states]
        span = slice(min(slots), max(slots) + 1)
        weights_srp = optimizer.weights_srp[span].detach().requires_grad_()
        row = pack([s.trees for s in steps], [n - span.start for n in slots], weights_srp.device)

        loss_l = self._losses(weights_srp, row, steps)
        (gradient_srp,) = torch.autograd.grad((loss_l * row.shares_l).sum(), weights_srp)
        norm_s = torch.linalg.vector_norm(gradient_srp, dim=(1, 2))
        losses, norms = _on_host(loss_l, norm_s, row, states)
        rates = {slot: step.learning_rate for slot, step in zip(slots, steps, strict=True)}
        optimizer.step(span, gradient_srp, norms, rates)

        for state, own in zip(states, losses, strict=True):
            state.took_step(own)
        self._seconds_per_token = (time.monotonic() - began) / sum(step.tokens for step in steps)

    def _losses(self, weights_srp: Tensor, row: Pack, steps: list[Step]) -> Tensor:
        """Returns each target's loss: against its token, and any teacher's tokens."""
        if not any(step.soft for step in steps):
            return self._model.losses(weights_srp, self._scale, row)
        logits_lv = self._model.logits(weights_srp, self._scale, row)
        return soft_losses(logits_lv, row.targets_l, [(s.samples, s.soft) for s in steps])

    def _check(
        self, due: list[AdapterState], optimizer: MultiAdam
    ) -> list[tuple[AdapterState, Adapter, Fit]]:
        """Measures recall, returns the finished adapters, and gives the rest another round."""
        recipe, device = self._recipe, optimizer.weights_srp.device
        (slot_n,) = to_device([[state.slot for state in due]], device)
        stored_nrp = optimizer.weights_srp.index_select(0, slot_n).half()
        checks = [
            (n, samples)
            for n, state in enumerate(due)
            for samples in (state.dataset.pairs, state.dataset.probes)
        ]
        found = recalls(self._model, stored_nrp, self._scale, checks, self._budget)
        done, stored_nrp = [], stored_nrp.cpu()
        for state, stored_rp, recall, probe_recall in zip(
            due, stored_nrp, found[::2], found[1::2], strict=True
        ):
            dataset = state.dataset
            converged = recall is None or recall >= recipe.target_recall
            if converged or state.rounds == recipe.max_rounds:
                fit = Fit(
                    pairs=len(dataset.pairs),
                    recall=recall,
                    loss=fmean(state.losses[-dataset.steps_per_epoch(recipe) :]),
                    steps=len(state.losses),
                    tokens=state.tokens,
                    probes=len(dataset.probes),
                    probe_recall=probe_recall,
                )
                done.append((state, self._model.layout.to_adapter(stored_rp, recipe.alpha), fit))
            else:
                state.steps.extend(dataset.round(state.rounds, recipe))
                state.rounds += 1
        return done


def _on_host(
    loss_l: Tensor, norm_s: Tensor, row: Pack, states: list[AdapterState]
) -> tuple[list[list[float]], list[float]]:
    """Returns each adapter's losses and each slot's gradient norm, or raises unless finite."""
    figures = torch.cat([loss_l.detach(), norm_s])
    for state in states:  # the host's part of the next pass, while a GPU is busy with this one
        for step in islice(state.steps, 1, 2):
            _ = step.trees
    values = figures.tolist()  # the one time in a pass that the host waits
    losses = [values[start:end] for start, end in pairwise(row.bounds)]
    norms = values[len(loss_l) :]
    if not all(map(math.isfinite, [*map(sum, losses), *norms])):
        raise FloatingPointError("the loss is not finite; try a lower train.learning_rate")
    return losses, norms


def _next_tokens(states: list[AdapterState]) -> int:
    return sum(len(state.steps[0].trees) for state in states if state.steps)
