"""Turns the scores of a reader or an adapter into the probability that its answer is right.

The weights are logistic regressions for the default models, which docs/quality.md describes.
"""

import math
import re
from collections.abc import Sequence
from typing import Literal, NamedTuple, Self

from lorakiln.queries.wording import wording
from lorakiln.text.english import stems
from lorakiln.text.pair_index import Nearness

_LIMIT = 8.0
"""Logits are clipped here, beyond which they say no more."""
_SURE = 6.0
Kind = Literal["span", "cell", "verdict", "reason", "quote"]
_VERIFIED: dict[Kind, tuple[float, ...]] = {
    "span": (-1.4, 0.01, 0.1, 0.55, 0.2, -0.5, 0.47, 0.32),
    "cell": (1, 0.1, 0, 0, 1, -1.8, 0.35),
    "verdict": (-3.2, 0.25, 0.03, 0, 1, -1, 0.15, 1.1),
    "reason": (-1.7, 0.2, 0, 0, 0.9, -1.3, 0.6),
    "quote": (-1.2, 0.3, 0, 0, 0.9, -1.3, 0.3),
}
"""Has for each kind of answer the bias, and then the weight of each feature."""
_QUOTED = (-1.5, 0.33, 0.03, 0, 1.6, -1.6)
_UNVERIFIED: dict[Kind, tuple[float, ...]] = {
    "span": (-4.2, 0.06, 0.18, 4.6),
    "cell": _QUOTED,
    "reason": _QUOTED,
    "quote": _QUOTED,
}
_OWN_WORDS = (-1.45, 0.3, 3.7, -3, -5, -1)
_CLOSE = 0.1
"""A pair with another answer counts against a reply once it is nearer by more than this."""
_ASKING = stems(
    "i we you my our me can could should would will must may get make use want need see way "
    "happen explain describe tell list difference between mean just only one ok not t doesn don"
)
_NAMED = re.compile(r"`[^`]+`|(?<![\w-])--?\w[\w-]*|\b\w*[\d_]\w*(?:\.\w+)*|(?<=[\w,] )[A-Z]\w+")


class Features(NamedTuple):
    """What the models make of an answer. Those that a store lacks leave their features unset."""

    relevance: float
    """The cross-encoder's logit for the passage."""
    answerable: float
    """The span reader's log odds that the passage has an answer."""
    agreement: float
    """The share of the span reader's probability that is on the answer, or on one much like it."""
    coverage: float
    """The share of the question's content words that the passage has."""
    lacks_a_name: bool
    """Whether the question has a name, a number or a piece of code that the passage doesn't."""
    reread: float | None = None
    """The second reader's log odds that the passage has an answer."""
    correct: float | None = None
    """Its log odds that the answer is right, or for a yes or no that this word is."""

    @classmethod
    def of(cls, question: str, text: str, logit: float, log_odds: float) -> Self:
        known, sought = stems(text), stems(question) - _ASKING
        names = filter(None, map(stems, _NAMED.findall(question)))
        coverage = len(sought & known) / len(sought) if sought else 1
        return cls(logit, log_odds, 0, coverage, any(map(known.isdisjoint, names)))

    def confidence(self, kind: Kind) -> float:
        bias, *weights = (_UNVERIFIED if self.reread is None else _VERIFIED)[kind]
        values = [max(-_LIMIT, min(value or 0, _LIMIT)) for value in self[: len(weights)]]
        return _logistic(bias, weights, values)


def for_own_words(question: str, logprob: float, nearness: Nearness, cited: str) -> float:
    """Returns the probability that an adapter's reply is right.

    An adapter is as sure of a near miss as of its own question. What gives that away is that no
    pair with this answer asks the same, or a negation that the `cited` sentences lack.
    """
    odds = math.exp(logprob) / max(-math.expm1(logprob), 1e-9)
    values = [
        max(-_LIMIT, min(math.log(max(odds, 1e-9)), _SURE)),
        nearness.same,
        max(0, nearness.other - nearness.same - _CLOSE),
        wording(question).is_negated and not wording(cited).is_negated,
        not cited,
    ]
    bias, *weights = _OWN_WORDS
    return _logistic(bias, weights, values)


def _logistic(bias: float, weights: Sequence[float], values: Sequence[float]) -> float:
    logit = bias + sum(weight * value for weight, value in zip(weights, values, strict=True))
    return 1 / (1 + math.exp(-logit))
