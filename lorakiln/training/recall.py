"""Measures how many of their samples adapters reproduce, for many adapters in a pass."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from lorakiln.models.chat import Sample
from lorakiln.training.budget import TokenBudget
from lorakiln.training.model import PackedModel
from lorakiln.training.packing import as_trees, pack


@torch.no_grad()
def recalls(
    model: PackedModel,
    weights_srp: Tensor,
    scale: float,
    checks: Sequence[tuple[int, list[Sample]]],
    budget: TokenBudget,
) -> list[float | None]:
    """Returns for each check, a slot and its samples, the share that greedy decoding gives exactly.

    An answer is given exactly if each of its tokens is the likeliest, so nothing is decoded.
    """
    missed = [0] * len(checks)
    for groups in budget.passes(samples for _, samples in checks):
        batches = {check: as_trees(samples) for check, samples in groups.items()}
        row = pack([*batches.values()], [checks[n][0] for n in batches], weights_srp.device)
        likeliest_l = model.logits(weights_srp, scale, row).argmax(-1).cpu().numpy()
        # Any stop token ends an answer as the first does, which is the one in the samples.
        likeliest_l[np.isin(likeliest_l, model.stop_tokens)] = model.stop_tokens[:1]
        for (check, batch), (start, end) in zip(batches.items(), pairwise(row.bounds), strict=True):
            missed[check] += len(set(batch.sample_l[likeliest_l[start:end] != batch.targets_l]))
    sizes = (len(samples) for _, samples in checks)
    return [(size - n) / size if size else None for size, n in zip(sizes, missed, strict=True)]
