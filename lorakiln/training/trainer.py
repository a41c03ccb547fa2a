"""Trains many adapters at once: one forward and backward pass takes a step of each."""

import math
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from itertools import islice, pairwise
from statistics import fmean
from typing import TypeVar

import torch
from torch import Tensor

from lorakiln.models.device_errors import is_out_of_memory
from lorakiln.models.hardware import keep_freed_memory, to_device, training_tokens
from lorakiln.models.kernels import token_losses
from lorakiln.schemas.adapter import Adapter
from lorakiln.schemas.config import Train
from lorakiln.schemas.records import Fit
from lorakiln.training.dataset import AdapterDataset
from lorakiln.training.model import PackedModel
from lorakiln.training.optimizer import MultiAdam, Update
from lorakiln.training.packing import pack
from lorakiln.training.recall import recalls

_FIRST_ROUND_SHARE = 0.8
"""About how much of the work is in first rounds. In progress, the rest counts when one is done."""
_SPARE_SLOTS = 1.5
"""Times those that fill a pass: trees are smaller than their samples, and some await a check."""

Result = TypeVar("Result")


class _AdapterState:
    """One adapter in training."""

    slot: int

    def __init__(self, index: int, curriculum: AdapterDataset, recipe: Train) -> None:
        self.index = index
        self.curriculum = curriculum
        self.steps = deque(curriculum.round(0, recipe))
        """What is left of its round. With none left, it awaits a check of its recall."""
        self.planned_steps = len(self.steps)
        self.check_tokens = sum(len(pair.tokens) - 1 for pair in curriculum.pairs)
        self.rounds = 1
        self.losses: list[float] = []
        self.tokens = 0


class Trainer:
    def __init__(self, model: PackedModel, recipe: Train, tokens_per_pass: int | None) -> None:
        keep_freed_memory()
        self._model = model
        self._recipe = recipe
        self._scale = recipe.alpha / recipe.rank
        self._budget = tokens_per_pass or training_tokens(model.base)
        self._last_pass = 0
        """The tokens of the pass that was last tried, or 0 if no smaller one is possible."""
        self._seconds_per_token = math.inf
        self._initial_rp = model.layout.initial(recipe.rank, recipe.seed).to(model.base.device)

    def fit(
        self,
        curricula: Sequence[AdapterDataset],
        advance: Callable[[float], None],
        until: float = math.inf,
    ) -> Iterator[tuple[int, Adapter, Fit]]:
        """Yields each adapter, with its curriculum's index, as soon as it is done.

        Only as many are under way as fill a pass, which is all that a crash can lose. After the
        first, none is begun that looks like ending after `until`, in seconds since the epoch.
        `advance` hears of progress, in adapters. A step with a loss or gradient that isn't finite
        raises FloatingPointError before it has changed any adapter.
        """
        everyone = [_AdapterState(n, each, self._recipe) for n, each in enumerate(curricula)]
        if not everyone:
            return
        step_tokens = fmean(step.tokens for state in everyone for step in state.steps)
        slots = min(len(everyone), math.ceil(_SPARE_SLOTS * self._budget / step_tokens))
        optimizer = MultiAdam(self._initial_rp, slots, self._recipe)
        # The longest go first, so that the last passes are still full.
        waiting = deque(sorted(everyone, key=lambda state: -state.planned_steps))
        active: list[_AdapterState] = []
        while True:
            while waiting and optimizer.free:
                if len(waiting) < len(everyone) and not self._admits(waiting[0], active, until):
                    break
                waiting[0].slot = optimizer.allocate()
                active.append(waiting.popleft())
            if not active:
                return
            if due := self._due_for_check(active):
                for state, adapter, fit in self._within_memory(self._check, due, optimizer):
                    active.remove(state)
                    optimizer.free.add(state.slot)
                    advance(1 - _FIRST_ROUND_SHARE)
                    yield state.index, adapter, fit
            else:
                stepped = self._within_memory(self._pass, active, optimizer)
                advance(sum(_FIRST_ROUND_SHARE / s.planned_steps for s in stepped if s.rounds == 1))

    def _admits(self, newcomer: _AdapterState, active: list[_AdapterState], until: float) -> bool:
        if _next_tokens(active) >= self._budget:
            return False
        if until == math.inf or not active:
            return time.time() < until
        tokens = sum(step.tokens for state in [*active, newcomer] for step in state.steps)
        return time.time() + tokens / _FIRST_ROUND_SHARE * self._seconds_per_token < until

    def _due_for_check(self, active: list[_AdapterState]) -> list[_AdapterState]:
        """Checks wait until they fill a pass, or are as much work as the next pass of training."""
        due = [state for state in active if not state.steps]
        enough = min(self._budget, _next_tokens(active))
        return due if sum(state.check_tokens or math.inf for state in due) >= enough else []

    def _within_memory(
        self,
        work: Callable[[list[_AdapterState], MultiAdam], Result],
        states: list[_AdapterState],
        optimizer: MultiAdam,
    ) -> Result:
        """Out of memory, passes get smaller for good, down to a single step."""
        while True:
            try:
                return work(states, optimizer)
            except Exception as error:
                if self._last_pass <= 1 or not is_out_of_memory(error):
                    raise
                self._budget = self._last_pass // 2

    def _pass(self, active: list[_AdapterState], optimizer: MultiAdam) -> list[_AdapterState]:
        """Steps as many as fit, and returns them."""
        began, room = time.monotonic(), self._budget
        states: list[_AdapterState] = []
        for state in (state for state in active if state.steps):
            if not states or len(state.steps[0].trees) <= room:
                states.append(state)
                room -= len(state.steps[0].trees)
        self._last_pass = self._budget - room if len(states) > 1 else 0
        span = slice(min(s.slot for s in states), max(s.slot for s in states) + 1)
        gradient_srp, losses, norms = self._gradients(states, optimizer.weights_srp[span], span)
        if not all(map(math.isfinite, [*losses, *norms])):
            raise FloatingPointError("the loss is not finite; try a lower train.learning_rate")
        rates = {state.slot: state.steps[0].learning_rate for state in states}
        updates = {slot: Update(rate, norms[slot - span.start]) for slot, rate in rates.items()}
        optimizer.step(span, gradient_srp, updates)
        tokens = sum(state.steps[0].tokens for state in states)
        for state, loss in zip(states, losses, strict=True):
            state.tokens += state.steps.popleft().tokens
            state.losses.append(loss)
        self._seconds_per_token = (time.monotonic() - began) / tokens
        return states

    def _gradients(
        self, states: list[_AdapterState], weights_srp: Tensor, span: slice
    ) -> tuple[Tensor, list[float], list[float]]:
        """Returns the gradient of the slots, each state's loss, and each slot's gradient norm."""
        batches = [state.steps[0].trees for state in states]
        row = pack(batches, [state.slot - span.start for state in states], weights_srp.device)
        weights_srp = weights_srp.detach().requires_grad_()
        loss_l = token_losses(self._model.logits(weights_srp, self._scale, row), row.targets_l)
        # An adapter reaches only its own tokens, so the sum gives each its own mean's gradient.
        loss_l = loss_l * row.shares_l.reciprocal().clamp_(min=0)
        (gradient_srp,) = torch.autograd.grad(loss_l.sum(), weights_srp)
        norm_s = torch.linalg.vector_norm(gradient_srp, dim=(1, 2))
        figures = torch.cat([loss_l.detach(), norm_s])
        for state in states:  # the host's part of the next pass, while a GPU is busy with this one
            for step in islice(state.steps, 1, 2):
                _ = step.trees
        values = figures.tolist()  # the one time in a pass that the host waits
        losses = [sum(values[start:end]) for start, end in pairwise(row.bounds)]
        return gradient_srp, losses, values[len(loss_l) :]

    def _check(
        self, due: list[_AdapterState], optimizer: MultiAdam
    ) -> list[tuple[_AdapterState, Adapter, Fit]]:
        """Returns those that are done, as they will be stored, and gives the rest a new round."""
        recipe, device = self._recipe, optimizer.weights_srp.device
        self._last_pass = min(self._budget, sum(state.check_tokens for state in due))
        (slot_n,) = to_device([[state.slot for state in due]], device)
        stored_nrp = optimizer.weights_srp.index_select(0, slot_n).half()
        checks = [
            (n, samples)
            for n, state in enumerate(due)
            for samples in (state.curriculum.pairs, state.curriculum.probes)
        ]
        found = recalls(self._model, stored_nrp, self._scale, checks, self._budget)
        done, stored_nrp = [], stored_nrp.cpu()
        for state, stored_rp, recall, probe_recall in zip(
            due, stored_nrp, found[::2], found[1::2], strict=True
        ):
            curriculum = state.curriculum
            if (
                recall is None
                or recall >= recipe.target_recall
                or state.rounds == recipe.max_rounds
            ):
                fit = Fit(
                    pairs=len(curriculum.pairs),
                    recall=recall,
                    loss=fmean(state.losses[-curriculum.steps_per_pass(recipe) :]),
                    steps=len(state.losses),
                    tokens=state.tokens,
                    probes=len(curriculum.probes),
                    probe_recall=probe_recall,
                )
                done.append((state, self._model.layout.to_adapter(stored_rp, recipe.alpha), fit))
            else:
                state.steps.extend(curriculum.round(state.rounds, recipe))
                state.rounds += 1
        return done


def _next_tokens(states: list[_AdapterState]) -> int:
    return sum(len(state.steps[0].trees) for state in states if state.steps)
