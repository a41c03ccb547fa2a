"""What a mode or a reader has found, before it is worded as a reply."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Literal, Self

from lorakiln.answering.citations import cite
from lorakiln.answering.request import Query
from lorakiln.generation.request import GenerationRequest, GenerationResult, with_sharers
from lorakiln.schemas.asking import Doubt, Route, Why, only_adapters
from lorakiln.schemas.records import Hit
from lorakiln.schemas.results import Citation, Hop, Usage

Abstention = Literal["uncovered", "not-baked"]
Verdict = Literal["supported", "unsupported"] | Doubt | Abstention


@dataclass(frozen=True)
class HitUse:
    route: Route
    reason: Why
    weight: float = 0.0


OUTRANKED = HitUse("unused", "outranked")


@dataclass(frozen=True)
class Candidate:
    text: str
    """The answer alone, with no words of doubt."""
    verdict: Verdict
    hits: Sequence[Hit]
    uses: Sequence[HitUse]
    """The part that each hit had in it."""
    evidence: Sequence[Citation] = ()
    """The stored sentences that the answer lies in, whether or not they are enough."""
    confidence: float = 0
    logprob: float = -math.inf
    """The base model's, if that wrote the text."""
    usage: Usage = field(default_factory=Usage)
    truncated: bool = False
    token_ends: Callable[[str], list[int]] | None = None
    """The tokenizer that cuts a quotation at `max_tokens`. A generated text has ended in time."""
    overflow: str | None = None
    """Why there is no answer, if the prompt was too long for the model."""
    hops: Sequence[Hop] = ()
    disagreement: bool = False

    @classmethod
    def generated(cls, query: Query, request: GenerationRequest, reply: GenerationResult) -> Self:
        """Makes the base model's reply a candidate, supported if a used passage has its words."""
        uses, weights = [], with_sharers(request.hits, reply.weights)
        for n, hit in enumerate(query.hits):
            if n in weights:
                uses.append(HitUse("both" if request.texts else "adapter", "mode", weights[n]))
            elif request.texts:
                uses.append(HitUse("text", "mode"))
            else:
                uses.append(unused(hit))
        used = {n: hit.passage for n, hit in enumerate(query.hits) if uses[n].route != "unused"}
        evidence = cite(query.question, reply.text, used)
        return cls(
            text=reply.text,
            verdict="supported" if evidence else "unsupported",
            hits=query.hits,
            uses=uses,
            evidence=evidence,
            confidence=round(math.exp(reply.logprob), 2),  # later digits depend on its batch mates
            logprob=reply.logprob,
            usage=reply.usage,
            truncated=reply.truncated,
            overflow=reply.overflow,
        )

    @property
    def supported(self) -> bool:
        return self.verdict == "supported"

    @property
    def is_by_adapter(self) -> bool:
        return only_adapters(use.route for use in self.uses)

    @property
    def citations(self) -> list[Citation]:
        return list(self.evidence) if self.supported else []

    @property
    def sources(self) -> list[int]:
        """Returns the places of the hits that it cites, or else of those that it drew on."""
        cited = list(dict.fromkeys(each.source for each in self.citations))
        return cited or [n for n, use in enumerate(self.uses) if use.route != "unused"]


def unused(hit: Hit) -> HitUse:
    """Says why a mode that needs adapters made no use of the hit."""
    return OUTRANKED if hit.adapter else HitUse("unused", hit.why_unbaked)
