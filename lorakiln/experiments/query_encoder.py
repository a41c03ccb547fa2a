"""Trains the query encoder by RAG-Sequence's marginal likelihood (Lewis et al., 2020).

The loss of a question x with the answer y is -log sum_z p(z | x) p(y | x, z), over the passages z
that are retrieved for it. The passages' vectors and the generator are frozen.
"""

import math
import random
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from lorakiln.models.chat import Sample
from lorakiln.models.embedder import Embedder
from lorakiln.models.hardware import training_tokens
from lorakiln.models.ops.fused import token_losses
from lorakiln.schemas.adapter import Adapter, Factors, Matrix
from lorakiln.training.model import PackedModel
from lorakiln.training.packing import as_trees, in_tree_order, pack

RANK, LEARNING_RATE, EPOCHS, BATCH_SIZE = 8, 5e-4, 2, 32
TEMPERATURE = 0.05
ANCHOR = 2.0
"""Weighs a pull towards the untuned vector, which keeps what was known of other wordings."""


@dataclass(frozen=True)
class RetrievalExample:
    question: str
    vector_d: Matrix
    """This is the question's untuned vector."""
    logprobs: dict[int, float]
    """Holds log p(y | x, z) for each retrieved passage z, by its row in the passages' vectors."""


@torch.no_grad()
def answer_logprobs(
    model: PackedModel, adapter: Adapter | None, samples: Sequence[Sample]
) -> list[float]:
    """Returns the logprob of each sample's targets, under the adapter if there is one."""
    layout, device = model.layout, model.base.device
    weights_rp = layout.from_adapter(adapter) if adapter else layout.initial(1, 0)
    found: dict[Sample, float] = defaultdict(float)
    for batch in _passes(in_tree_order([*set(samples)]), training_tokens(model.base)):
        row = pack([trees := as_trees(batch)], [0], device)
        logits_lv = model.logits(weights_rp[None].to(device), adapter.scale if adapter else 1, row)
        losses = token_losses(logits_lv, row.targets_l)[: row.bounds[-1]].tolist()
        for n, loss in zip(trees.sample_l, losses, strict=True):
            found[batch[n]] -= loss
    return [found[sample] for sample in samples]


def _passes(samples: list[Sample], budget: int) -> Iterator[list[Sample]]:
    size = max(1, budget // max(len(sample.tokens) for sample in samples))
    return (samples[start : start + size] for start in range(0, len(samples), size))


def train_query_encoder(
    embedder: Embedder,
    examples: Sequence[RetrievalExample],
    passages_zd: Matrix,
    advance: Callable[[float], None],
) -> Adapter:
    """Returns a LoRA adapter for the embedder. `advance` gets the progress, as a share of 1."""
    numbers, rng = np.random.default_rng(0), random.Random(0)
    initial = {
        name: Factors(
            numbers.uniform(-1, 1, (RANK, inputs)) / inputs**0.5, np.zeros((outputs, RANK))
        )
        for name, (inputs, outputs) in embedder.shapes.items()
    }
    tuning = embedder.tuning(Adapter(RANK, initial))
    weights = [matrix.requires_grad_() for pair in tuning.values() for matrix in pair]
    optimizer = torch.optim.Adam(weights, LEARNING_RATE)
    steps = EPOCHS * math.ceil(len(examples) / BATCH_SIZE)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, steps)
    for _ in range(EPOCHS):
        order = rng.sample(examples, len(examples))
        for batch in (order[n : n + BATCH_SIZE] for n in range(0, len(order), BATCH_SIZE)):
            queries_nd = embedder.tuned([each.question for each in batch], tuning)
            optimizer.zero_grad()
            loss(queries_nd, batch, passages_zd).backward()
            optimizer.step()
            schedule.step()
            advance(1 / steps)
    factors = {n: Factors(*(m.detach().cpu().numpy() for m in pair)) for n, pair in tuning.items()}
    return Adapter(RANK, factors)


def loss(queries_nd: Tensor, batch: Sequence[RetrievalExample], passages_zd: Matrix) -> Tensor:
    """The softmax spans all the batch's passages. Another question's can't give the answer."""
    rows = sorted({row for each in batch for row in each.logprobs})
    answers_nz = queries_nd.new_tensor(
        [[e.logprobs.get(z, -math.inf) for z in rows] for e in batch]
    )
    retrieval_nz = (
        queries_nd @ queries_nd.new_tensor(passages_zd[rows]).T / TEMPERATURE
    ).log_softmax(1)
    marginal_n = (retrieval_nz + answers_nz).logsumexp(1)
    untuned_nd = queries_nd.new_tensor(np.stack([each.vector_d for each in batch]))
    return (ANCHOR * (1 - (queries_nd * untuned_nd).sum(1)) - marginal_n).mean()
