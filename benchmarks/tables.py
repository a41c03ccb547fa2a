"""Prints figures as Markdown."""

from collections.abc import Iterable, Sequence
from statistics import fmean

from lorakiln.evaluation.statistics import estimate
from lorakiln.evaluation.summary import percent
from lorakiln.schemas.scores import Difference, Estimate, Prediction


def header(*names: str) -> None:
    print()
    row(*names)
    row(*["---"] * len(names))


def row(*cells: str) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def count(outcomes: Iterable[bool]) -> str:
    found = list(outcomes)
    return f"{sum(found)} of {len(found)} ({fmean(found):.0%})" if found else "-"


def interval(score: Estimate | None, factor: float = 1) -> str:
    if score is None:
        return "-"
    return f"{factor * score.mean:.1f} [{factor * score.low:.0f}, {factor * score.high:.0f}]"


def gap(difference: Difference) -> str:
    return f"{difference.mean:+.1f} [{difference.low:+.0f}, {difference.high:+.0f}]"


def score(predictions: Sequence[Prediction], measure: str = "f1") -> str:
    return interval(estimate(percent(predictions, measure))) if predictions else "-"
