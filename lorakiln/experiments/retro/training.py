"""Trains a retrofit's weights, as one of several data-parallel processes or alone."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from lorakiln.experiments.retro.chunks import ChunkedSample
from lorakiln.experiments.retro.model import RetroModel
from lorakiln.models.hub import find_exactly
from lorakiln.schemas.config import Model
from lorakiln.store.store import Store
from lorakiln.training.data_parallel import DataParallelRun, place

LEARNING_RATE = 4e-3

Group = Sequence[ChunkedSample]
"""Samples that share a pass, and mostly their neighbours."""


@dataclass(frozen=True)
class RetrofitTask:
    store: str
    key: str
    base: Model
    base_fingerprint: str
    batches: list[list[Group]]
    learned: set[str]


def train_retrofit(task: RetrofitTask) -> None:
    store = Store(task.store)
    folder = find_exactly(task.base, task.base_fingerprint, "base model").folder
    model, work = RetroModel(folder, task.base_fingerprint), store.checkpoints(task.key)
    given = model.initial(), LEARNING_RATE, len(task.batches), work, "try other text"
    trained = DataParallelRun(_NextTokens(model), *given).train(task.batches)
    if trained and place()[0] == 0:
        store.encoders.put_retrofit(task.key, trained.weights.cpu().numpy(), task.learned)


def losses(model: RetroModel, weights_lp: Tensor, group: Group) -> Tensor:
    """Returns the loss of each of the group's targets."""
    samples, chunks = zip(*group, strict=True)
    first = min(sample.first_target for sample in samples) - 1
    logits_btv = model.logits(weights_lp, [s.tokens[:-1] for s in samples], chunks, first)
    targets_bt = torch.full(logits_btv.shape[:2], -1)
    for targets_t, sample in zip(targets_bt, samples, strict=True):
        own = sample.tokens[sample.first_target :]
        targets_t[sample.first_target - 1 - first :][: len(own)] = torch.tensor(own)
    is_target_bt = (targets_bt := targets_bt.to(logits_btv.device)) >= 0
    return cross_entropy(logits_btv[is_target_bt], targets_bt[is_target_bt], reduction="none")


@dataclass(frozen=True)
class _NextTokens:
    """Implements `Objective`. Each group counts the same, so long texts don't drown the pairs."""

    model: RetroModel

    def gradient(
        self, weights: Tensor, batch: Sequence[Group], own: Sequence[Group]
    ) -> tuple[Tensor, Tensor]:
        gradient, total = torch.zeros_like(weights), weights.new_zeros(())
        for group in own:
            loss = losses(self.model, weights, group).mean() / len(batch)
            if loss.requires_grad:  # unless no chunk has a neighbour
                gradient += torch.autograd.grad(loss, weights)[0]
            total += loss.detach()
        return gradient, total

    def tokens(self, group: Group) -> int:
        return sum(len(each.sample.tokens) - 1 for each in group)
