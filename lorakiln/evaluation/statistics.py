"""Estimates means, differences and ratios over questions by seeded resampling."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import stats

from lorakiln.schemas.scores import Difference, Estimate

RESAMPLES = 5000
BATCH_VALUES = 1 << 20
"""A batch of resamples holds at most this many values, which bounds the memory."""


def estimate(values: Sequence[float]) -> Estimate:
    """Returns the mean, with its 95% bootstrap interval."""
    values_n = np.array(values, float)
    return Estimate(float(values_n.mean()), *map(float, _bootstrap(values_n).confidence_interval))


def difference(values: Sequence[float], baseline: Sequence[float]) -> Difference:
    """Returns the mean paired difference, with the p-value of a two-sided permutation test."""
    gaps_n, p_value = np.array(values, float) - np.array(baseline, float), 1.0
    if len(gaps_n) > 1:
        p_value = stats.permutation_test(
            (gaps_n,),
            lambda x, axis: abs(x.sum(axis)).round(9),  # so that float error breaks no tie
            permutation_type="samples",
            alternative="greater",
            **_resampling(gaps_n),
        ).pvalue
    mean = estimate(gaps_n.tolist())
    return Difference(mean.mean, mean.low, mean.high, float(p_value))


def ratio(values: Sequence[float], baseline: Sequence[float]) -> Estimate | None:
    """Returns the ratio of the two paired means, or None if the baseline scores nothing."""
    paired_2n = np.array([values, baseline], float)
    if not paired_2n[1].any():
        return None
    top_r, bottom_r = _bootstrap(paired_2n).bootstrap_distribution
    defined_r = bottom_r != 0
    low, high = np.percentile(top_r[defined_r] / bottom_r[defined_r], [2.5, 97.5])
    return Estimate(float(paired_2n[0].sum() / paired_2n[1].sum()), float(low), float(high))


def _bootstrap(values: NDArray[np.float64]) -> Any:
    if values.shape[-1] == 1:  # scipy needs two, and a copy changes no resample's mean
        values = values.repeat(2, axis=-1)
    return stats.bootstrap((values,), np.mean, method="percentile", **_resampling(values))


def _resampling(values: NDArray[np.float64]) -> dict[str, Any]:
    batch = max(1, BATCH_VALUES // values.size)
    return {"n_resamples": RESAMPLES, "batch": batch, "axis": -1, "rng": np.random.default_rng(0)}
