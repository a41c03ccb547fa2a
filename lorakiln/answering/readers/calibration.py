"""Turns the scores of a reader or an adapter into the probability that its answer is right.

The weights are logistic regressions for the default models, which docs/quality.md describes.
"""

import math
import re
from collections.abc import Sequence
from typing import NamedTuple, Self

from lorakiln.queries.wording import wording
from lorakiln.text.english import stems

_LIMIT = 8.0
"""Logits are clipped here, beyond which they say no more."""
_SURE = 6.0
_ASKING = stems(
    "i we you my our me can could should would will must may get make use want need see way "
    "happen explain describe tell list difference between mean just only one ok not t doesn don"
)
_NAMED = re.compile(r"`[^`]+`|(?<![\w-])--?\w[\w-]*|\b\w*[\d_]\w*(?:\.\w+)*|(?<=[\w,] )[A-Z]\w+")


class Features(NamedTuple):
    relevance: float
    """The cross-encoder's logit for the passage."""
    answerable: float
    """The span reader's log odds that the passage has an answer."""
    agreement: float
    """The share of the span reader's probability that is on the span, or on one much like it."""
    coverage: float
    """The share of the question's content words that the passage has."""
    lacks_a_name: bool
    """Whether the question has a name, a number or a piece of code that the passage doesn't."""

    @classmethod
    def of(cls, question: str, text: str, logit: float, log_odds: float, agreement: float) -> Self:
        known, sought = stems(text), stems(question) - _ASKING
        names = filter(None, map(stems, _NAMED.findall(question)))
        return cls(
            relevance=max(-_LIMIT, min(logit, _LIMIT)),
            answerable=max(-_LIMIT, min(log_odds, _LIMIT)),
            agreement=agreement,
            coverage=len(sought & known) / len(sought) if sought else 1,
            lacks_a_name=any(map(known.isdisjoint, names)),
        )

    def for_span(self) -> float:
        return _logistic(-4.2, (0.06, 0.18, 4.6, 0, 0), self)

    def for_quote(self) -> float:
        return _logistic(-1.5, (0.33, 0.03, 0, 1.6, -1.6), self)


def _own_features(question: str, known: set[str], logprob: float, cited: str) -> tuple[float, ...]:
    odds = math.exp(logprob) / max(-math.expm1(logprob), 1e-9)
    return (
        max(-_LIMIT, min(math.log(max(odds, 1e-9)), _SURE)),
        bool(stems(question) - _ASKING - known),
        wording(question).is_negated and not wording(cited).is_negated,
        not cited,
    )


def for_own_words(question: str, known: set[str], logprob: float, cited: str) -> float:
    """Returns the probability that an adapter's reply is right.

    An adapter is as sure of a near miss as of its own question. What gives that away is a word
    beyond the stems that it has `known`, or a negation that the `cited` sentences lack.
    """
    return _logistic(0.6, (0.35, -0.8, -3.3, -1.9), _own_features(question, known, logprob, cited))


def _logistic(bias: float, weights: Sequence[float], values: Sequence[float]) -> float:
    logit = bias + sum(weight * value for weight, value in zip(weights, values, strict=True))
    return 1 / (1 + math.exp(-logit))
