"""Weighs adapters and merges them into one."""

from collections.abc import Sequence

import numpy as np

from lorakiln.schemas.adapter import Adapter, Factors
from lorakiln.schemas.asking import Rule

TEMPERATURE = 0.05
"""Sharp, because the adapters of neighbouring passages spoil each other."""


def weigh(scores: Sequence[float], rule: Rule) -> list[float]:
    if not scores:
        return []
    if rule == "scores":
        odds = np.exp((np.array(scores) - max(scores)) / TEMPERATURE)
        return (odds / odds.sum()).tolist()
    return [1.0 if rule == "sum" else 1 / len(scores)] * len(scores)


def compose(adapters: Sequence[Adapter], weights: Sequence[float]) -> Adapter:
    """sum_n w_n s B_n A_n = s [w_1 B_1 ... w_n B_n] [A_1; ...; A_n]: exact, at the summed rank."""
    factors = {}
    for module in adapters[0].factors:
        each = [adapter.factors[module] for adapter in adapters]
        a_ki = np.concatenate([a_ri for a_ri, _ in each], dtype=np.float32)
        weighted = [w * b_or.astype(np.float32) for w, (_, b_or) in zip(weights, each, strict=True)]
        factors[module] = Factors(a_ki, np.concatenate(weighted, axis=1))
    # One store's adapters share a rank and an alpha, so this keeps alpha / rank as it was.
    return Adapter(sum(adapter.alpha for adapter in adapters), factors)
