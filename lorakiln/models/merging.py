"""Weighs adapters and merges them into one."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from lorakiln.schemas.adapter import Adapter, Factors, Matrix
from lorakiln.schemas.asking import Rule

TIES_DENSITY = 0.5


def weigh(log_odds: Sequence[float], rule: Rule) -> list[float]:
    """Returns each adapter's weight under the rule, from its passage's retrieval score."""
    if not log_odds:
        return []
    if rule in ("sum", "mean", "ties"):
        return [1.0 if rule == "sum" else 1 / len(log_odds)] * len(log_odds)
    odds = np.exp(np.array(log_odds) - max(log_odds))
    return (odds / odds.sum()).tolist()


def compose(adapters: Sequence[Adapter], weights: Sequence[float]) -> Adapter:
    """Returns the adapters' weighted sum exactly, as one adapter of their summed rank.

    sum_n w_n s_n B_n A_n = s [w_1 s_1/s B_1 ...] [A_1; ...]
    """
    scale = adapters[0].scale
    gains = [w * adapter.scale / scale for w, adapter in zip(weights, adapters, strict=True)]
    factors = {}
    for module in adapters[0].factors:
        each = [adapter.factors[module] for adapter in adapters]
        a_ki = np.concatenate([a_ri for a_ri, _ in each], dtype=np.float32)
        weighted = [g * b_or.astype(np.float32) for g, (_, b_or) in zip(gains, each, strict=True)]
        factors[module] = Factors(a_ki, np.concatenate(weighted, axis=1))
    return replace(adapters[0], alpha=scale * sum(each.rank for each in adapters), factors=factors)


def ties(adapters: Sequence[Adapter]) -> Adapter:
    """Merges by TIES (Yadav et al.), on the As and the Bs separately as in PEFT, at equal rank."""
    factors = {}
    for module in adapters[0].factors:
        a_nri, b_nor = zip(*(adapter.factors[module] for adapter in adapters), strict=True)
        factors[module] = Factors(_trim_elect_merge(a_nri), _trim_elect_merge(b_nor))
    return replace(adapters[0], factors=factors)


def _trim_elect_merge(matrices: Sequence[Matrix]) -> Matrix:
    values_nx = np.stack(matrices, dtype=np.float32).reshape(len(matrices), -1)
    dropped = values_nx.shape[1] - int(TIES_DENSITY * values_nx.shape[1])
    np.put_along_axis(values_nx, np.abs(values_nx).argpartition(dropped - 1)[:, :dropped], 0, 1)
    agrees_nx = np.sign(values_nx) == np.where(values_nx.sum(0) >= 0, 1, -1)
    merged_x = (values_nx * agrees_nx).sum(0) / agrees_nx.sum(0, dtype=np.float32).clip(min=1)
    return merged_x.reshape(matrices[0].shape)
