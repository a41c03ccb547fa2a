"""Means, differences and ratios over questions, each with its uncertainty. All are seeded."""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from lorakiln.schemas.scores import Difference, Estimate

RESAMPLES = 5000


def estimate(values: Sequence[float]) -> Estimate:
    values_n = np.array(values, float)
    return _interval(values_n.mean(), [values_n[drawn].mean() for drawn in _draws(len(values))])


def difference(values: Sequence[float], baseline: Sequence[float]) -> Difference:
    """Question by question. The test swaps each pair's sides at random, and is two-sided."""
    gaps_n = np.array(values, float) - np.array(baseline, float)
    rng = np.random.default_rng(0)
    sums = (abs(gaps_n @ rng.choice([-1.0, 1.0], len(gaps_n))) for _ in range(RESAMPLES))
    as_large = sum(bool(each >= abs(gaps_n.sum()) - 1e-9) for each in sums)
    mean = estimate(gaps_n.tolist())
    return Difference(mean.mean, mean.low, mean.high, (as_large + 1) / (RESAMPLES + 1))


def ratio(values: Sequence[float], baseline: Sequence[float]) -> Estimate | None:
    """Of the two means, over the same questions. None if the baseline scores nothing."""
    top_n, bottom_n = np.array(values, float), np.array(baseline, float)
    if not bottom_n.any():
        return None
    sums = ((top_n[drawn].sum(), bottom_n[drawn].sum()) for drawn in _draws(len(values)))
    return _interval(top_n.sum() / bottom_n.sum(), [top / bottom for top, bottom in sums if bottom])


def _draws(count: int) -> Iterator[NDArray[np.int64]]:
    rng = np.random.default_rng(0)
    return (rng.integers(count, size=count) for _ in range(RESAMPLES))


def _interval(value: float, resampled: list[float]) -> Estimate:
    low, high = np.percentile(resampled, [2.5, 97.5])
    return Estimate(float(value), float(low), float(high))
