"""Trains many adapters at once: one forward and backward pass takes a step of each."""

import math
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from statistics import fmean

import torch
from torch import Tensor
from torch.nn.utils import clip_grad_norm_
from transformers import PreTrainedModel

from lorakiln.models.attention import PACKED_ATTENTION
from lorakiln.models.bank import Bank
from lorakiln.models.chat import Sample
from lorakiln.models.curriculum import Curriculum
from lorakiln.models.hardware import is_out_of_memory, keep_freed_memory, training_tokens
from lorakiln.models.kernels import streamline, token_losses
from lorakiln.models.packing import Pack, pack
from lorakiln.schemas.adapter import Adapter
from lorakiln.schemas.config import Train
from lorakiln.schemas.records import Fit

MAX_GRADIENT_NORM = 1.0
BETAS = (0.9, 0.99)
_FIRST_ROUND_SHARE = 0.8
"""About how much of the work is in first rounds. In progress, the rest counts when one is done."""


class _Learner:
    """One adapter in training."""

    def __init__(
        self, index: int, curriculum: Curriculum, initial_rp: Tensor, recipe: Train
    ) -> None:
        self.index = index
        self.curriculum = curriculum
        self.weights_rp = initial_rp.clone().requires_grad_()
        self.optimizer: torch.optim.Optimizer
        if recipe.method == "paper":  # torch's defaults, and no clipping
            self.optimizer = torch.optim.AdamW([self.weights_rp], fused=True)
            self.max_norm = torch.inf
        else:
            self.optimizer = torch.optim.Adam([self.weights_rp], betas=BETAS, fused=True)
            self.max_norm = MAX_GRADIENT_NORM
        self.steps = deque(curriculum.round(0, recipe))
        self.planned_steps = len(self.steps)
        self.rounds = 1
        self.losses: list[float] = []
        self.tokens = 0

    def step(self, loss: float) -> None:
        step = self.steps.popleft()
        self.optimizer.param_groups[0]["lr"] = step.learning_rate
        self.optimizer.step()
        self.optimizer.zero_grad()
        self.losses.append(loss)
        self.tokens += _size(step.samples)


class Trainer:
    def __init__(
        self,
        model: PreTrainedModel,
        recipe: Train,
        tokens_per_pass: int | None,
        warmup: Adapter | None = None,
    ) -> None:
        keep_freed_memory()
        streamline(model)
        self._bank = Bank(model, warmup)
        self._recipe = recipe
        self._budget = tokens_per_pass or training_tokens(model)
        self._seconds_per_token = math.inf
        self._initial_rp = self._bank.initial(recipe.rank, recipe.seed)
        model.set_attn_implementation(PACKED_ATTENTION)

    def fit(
        self,
        curricula: Sequence[Curriculum],
        advance: Callable[[float], None],
        until: float = math.inf,
    ) -> Iterator[tuple[int, Adapter, Fit]]:
        """Yields each adapter, with its curriculum's index, as soon as it is done.

        Only as many are under way as fill a pass, which is all that a crash can lose. After the
        first, none is begun that looks like ending after `until`, in seconds since the epoch.
        `advance` hears of progress, in adapters. A step with a loss or gradient that isn't finite
        raises FloatingPointError before it has changed any adapter.
        """
        recipe = self._recipe
        everyone = (_Learner(i, c, self._initial_rp, recipe) for i, c in enumerate(curricula))
        # The longest go first, so that the last passes are still full.
        waiting = deque(sorted(everyone, key=lambda learner: -learner.planned_steps))
        learners = [waiting.popleft()] if waiting else []
        while True:
            while waiting and self._admits([*learners, waiting[0]], until):
                learners.append(waiting.popleft())
            if not learners:
                return
            mates = self._pass(learners)
            advance(sum(_FIRST_ROUND_SHARE / m.planned_steps for m in mates if m.rounds == 1))
            for learner in (mate for mate in mates if not mate.steps):
                stored_rp = learner.weights_rp.detach().half()
                recall = self._recall(stored_rp, learner.curriculum.pairs)
                fits = recall is None or recall >= recipe.target_recall
                if fits or learner.rounds == recipe.max_rounds:
                    learners.remove(learner)
                    advance(1 - _FIRST_ROUND_SHARE)
                    fit = self._summary(learner, stored_rp, recall)
                    yield learner.index, self._bank.to_adapter(stored_rp, recipe.alpha), fit
                else:
                    learner.steps.extend(learner.curriculum.round(learner.rounds, recipe))
                    learner.rounds += 1

    def _admits(self, learners: list[_Learner], until: float) -> bool:
        if sum(_size(learner.steps[0].samples) for learner in learners[:-1]) >= self._budget:
            return False
        if until == math.inf or len(learners) == 1:
            return time.time() < until
        tokens = sum(_size(step.samples) for learner in learners for step in learner.steps)
        return time.time() + tokens / _FIRST_ROUND_SHARE * self._seconds_per_token < until

    def _pass(self, learners: list[_Learner]) -> list[_Learner]:
        """Steps the first learners, as many as fit. Out of memory, passes get smaller for good."""
        while True:
            sizes = [_size(learner.steps[0].samples) for learner in learners]
            count, began = self._fitting(sizes), time.monotonic()
            try:
                losses = self._gradients(learners[:count])
            except Exception as error:
                if count == 1 or not is_out_of_memory(error):
                    raise
                self._budget = sum(sizes[:count]) // 2
                for learner in learners:
                    learner.optimizer.zero_grad()
                continue
            for learner, loss in zip(learners[:count], losses, strict=True):
                learner.step(loss)
            self._seconds_per_token = (time.monotonic() - began) / sum(sizes[:count])
            return learners[:count]

    def _summary(self, learner: _Learner, stored_rp: Tensor, recall: float | None) -> Fit:
        curriculum = learner.curriculum
        return Fit(
            pairs=len(curriculum.pairs),
            recall=recall,
            loss=fmean(learner.losses[-curriculum.steps_per_pass(self._recipe) :]),
            steps=len(learner.losses),
            tokens=learner.tokens,
            probes=len(curriculum.probes),
            probe_recall=self._recall(stored_rp, curriculum.probes),
        )

    def _gradients(self, learners: list[_Learner]) -> list[float]:
        """Leaves each learner the gradient of its next step, and returns their losses."""
        row = pack([learner.steps[0].samples for learner in learners], self._bank.model.device)
        logits_lv = self._logits([learner.weights_rp for learner in learners], row)
        loss_l = token_losses(logits_lv, row.targets_l)
        owner_l = row.owner_t[row.predictors_l]
        loss_n = loss_l.new_zeros(len(learners)).index_add(0, owner_l, loss_l) / owner_l.bincount()
        # An adapter reaches only its own tokens, so the sum gives each its own mean's gradient.
        loss_n.sum().backward()
        norms = [clip_grad_norm_(learner.weights_rp, learner.max_norm) for learner in learners]
        if not (loss_n + torch.stack(norms)).isfinite().all():
            raise FloatingPointError("the loss is not finite; try a lower train.learning_rate")
        return loss_n.tolist()

    @torch.no_grad()
    def _recall(self, weights_rp: Tensor, pairs: list[Sample]) -> float | None:
        """Greedy decoding gives an answer exactly if each of its tokens is the likeliest."""
        missed, rest = 0, sorted(pairs, key=lambda pair: pair.tokens)  # so that more is shared
        while rest:
            count = self._fitting(_size([pair]) for pair in rest)
            row = pack([rest[:count]], weights_rp.device)
            wrong_l = self._logits([weights_rp], row).argmax(-1) != row.targets_l
            missed += len(row.sample_l[wrong_l].unique())
            rest = rest[count:]
        return (len(pairs) - missed) / len(pairs) if pairs else None

    def _logits(self, adapters: list[Tensor], row: Pack) -> Tensor:
        return self._bank.packed_logits(adapters, self._recipe.alpha / self._recipe.rank, row)

    def _fitting(self, sizes: Iterable[int]) -> int:
        """How many of the first sizes fit in one pass; at least one does."""
        count = total = 0
        for size in sizes:
            total += size
            if count and total > self._budget:
                break
            count += 1
        return count


def _size(samples: list[Sample]) -> int:
    return sum(len(sample.tokens) - 1 for sample in samples)
