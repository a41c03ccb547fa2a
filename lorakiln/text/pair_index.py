"""Compares a question with those of a passage's pairs, by the words that tell them apart."""

import math
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from lorakiln.text.english import stems

_VERDICTS = stems("yes no")
_LEAST_WEIGHT = 0.3
"""Is added to each word's IDF, so that one that all the questions have still counts."""


class Nearness(NamedTuple):
    """Has the similarity, up to 1, of the nearest question with this answer, and with another."""

    same: float
    other: float


class PairIndex:
    def __init__(self, pairs: Iterable[tuple[str, str]]) -> None:
        stemmed = [(stems(question), stems(answer)) for question, answer in pairs]
        self._counts = Counter(stem for asked, _ in stemmed for stem in asked)
        self._size = max(1, len(stemmed))
        self._pairs = [(q, self._weight(q), a) for q, a in stemmed if not a <= _VERDICTS]

    def nearness(self, question: str, answer: str) -> Nearness:
        asked, said = stems(question), stems(answer)
        weight, best = self._weight(asked), {True: 0.0, False: 0.0}
        for own, own_weight, its_answer in self._pairs:
            is_same = 4 * len(said & its_answer) > len(said) + len(its_answer)  # an F1 above 0.5
            if shared := asked & own:
                best[is_same] = max(best[is_same], 2 * self._weight(shared) / (weight + own_weight))
        return Nearness(best[True], best[False])

    def _weight(self, some: set[str]) -> float:
        """Sums exactly, so that the order of a set, which varies by process, doesn't matter."""
        return math.fsum(
            math.log(self._size / (self._counts[s] or 1)) + _LEAST_WEIGHT for s in some
        )
