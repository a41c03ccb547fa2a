"""What the generator is asked, and what it returns."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from lorakiln.models.merging import weigh
from lorakiln.schemas import asking
from lorakiln.schemas.asking import Message, Rule
from lorakiln.schemas.errors import UnavailableError
from lorakiln.schemas.records import File, Hit
from lorakiln.schemas.results import Usage

CLOSE_LOG_ODDS = 3
"""A hit that is further behind the best is left out, as it could win only by error."""


@dataclass(frozen=True)
class GenerationRequest:
    question: str
    texts: Sequence[str] = ()
    """The texts for the prompt, the best first."""
    hits: Sequence[Hit] = ()
    """The hits whose adapters are composed."""
    rule: Rule = asking.DEFAULT_RULE
    strength: float = 1
    history: Sequence[Message] = ()
    labels: Sequence[str] = ()
    """The labels of segments, if the reply is to be that of the one with the answer."""
    recites: str = ""
    """The label of a segment, if the reply is to recite that in place of an answer."""
    prefill: str = ""
    """The start of the answer, which the reply continues."""


@dataclass(frozen=True)
class GenerationResult:
    text: str
    weights: list[float]
    """The weight of each hit's adapter."""
    usage: Usage
    truncated: bool = False
    overflow: str | None = None
    """Why there is no reply, if the prompt was too long."""
    logprob: float = -math.inf


class UndecodedError(UnavailableError):
    """`ask.adapter_endpoint` is down, or has refused an adapter."""

    files: set[File]
    """Has the adapters of the requests that failed."""


def runs_alone(rule: Rule, adapters: int) -> bool:
    """Says whether each pass has one adapter, which is all that vLLM takes."""
    return adapters == 1 or rule in ("route", "rag-sequence")


def weights_of(hits: Sequence[Hit], rule: Rule) -> list[float]:
    """Weighs each adapter once. Of the hits that share one, the first has its weight."""
    first = one_per_adapter(dict(enumerate(hits)))
    weights = dict(zip(first, weigh([hit.log_odds for hit in first.values()], rule), strict=True))
    return [weights.get(n, 0.0) for n in range(len(hits))]


def one_per_adapter(hits: dict[int, Hit]) -> dict[int, Hit]:
    firsts = {hit.adapter: n for n, hit in reversed(hits.items()) if hit.adapter}
    return {n: hits[n] for n in sorted(firsts.values())}


def with_sharers(hits: Sequence[Hit], weights: Sequence[float]) -> dict[int, float]:
    """Returns the weights of the hits whose adapter was used, even if it is another hit's too."""
    used = {hit.adapter for hit, weight in zip(hits, weights, strict=True) if weight}
    return {n: weights[n] for n, hit in enumerate(hits) if hit.adapter in used}


def close_hits(hits: dict[int, Hit]) -> dict[int, Hit]:
    best = max((hit.log_odds for hit in hits.values()), default=0)
    return {n: hit for n, hit in hits.items() if hit.log_odds > best - CLOSE_LOG_ODDS}
