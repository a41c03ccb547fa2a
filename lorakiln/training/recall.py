"""Measures how many of their samples adapters reproduce, for many adapters in a pass."""

from collections.abc import Iterator, Sequence
from itertools import groupby, pairwise

import torch
from torch import Tensor

from lorakiln.models.chat import Sample
from lorakiln.training.model import PackedModel
from lorakiln.training.packing import as_trees, pack


@torch.no_grad()
def recalls(
    model: PackedModel,
    weights_srp: Tensor,
    scale: float,
    checks: Sequence[tuple[int, list[Sample]]],
    budget: int,
) -> list[float | None]:
    """Returns for each slot the share of its samples that greedy decoding gives exactly.

    It does so if each of the answer's tokens is the likeliest, which takes no decoding to see.
    """
    missed = [0] * len(checks)
    for samples in _passes(checks, budget):
        batches = {
            check: as_trees([sample for _, sample in own])
            for check, own in groupby(samples, key=lambda each: each[0])
        }
        row = pack([*batches.values()], [checks[n][0] for n in batches], weights_srp.device)
        wrong_l = (model.logits(weights_srp, scale, row).argmax(-1) != row.targets_l).cpu().numpy()
        for (check, batch), (start, end) in zip(batches.items(), pairwise(row.bounds), strict=True):
            missed[check] += len(set(batch.sample_l[wrong_l[start:end]]))
    sizes = (len(samples) for _, samples in checks)
    return [(size - n) / size if size else None for size, n in zip(sizes, missed, strict=True)]


def _passes(
    checks: Sequence[tuple[int, list[Sample]]], budget: int
) -> Iterator[list[tuple[int, Sample]]]:
    samples: list[tuple[int, Sample]] = []
    tokens = 0
    for check, (_, own) in enumerate(checks):
        for sample in sorted(own, key=lambda sample: sample.tokens):  # so that more is shared
            if samples and tokens + len(sample.tokens) - 1 > budget:
                yield samples
                samples, tokens = [], 0
            samples.append((check, sample))
            tokens += len(sample.tokens) - 1
    if samples:
        yield samples
