"""The fixed modes, which treat all hits alike, and the requests and results of every mode."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, get_args

from lorakiln.answering.citations import cite
from lorakiln.generation.request import GenerationRequest, GenerationResult, with_sharers
from lorakiln.retrieval.filtering import Filter
from lorakiln.schemas import asking
from lorakiln.schemas.asking import Message, Rule, require_choice, require_positive
from lorakiln.schemas.config import Ask
from lorakiln.schemas.records import Hit
from lorakiln.schemas.results import Citation, Hop

FixedMode = Literal["parametric", "context", "combine", "closed-book"]


@dataclass(frozen=True)
class Query:
    """A question with its retrieved passages."""

    question: str
    hits: Sequence[Hit]
    relevance: float = 0
    history: Sequence[Message] = ()
    texts: Sequence[str] | None = None
    """What a prompt gets in place of the hits' own text."""
    filter: Filter = field(default_factory=Filter)
    correction: Hit | None = None
    """This answers the question, whatever the hits say."""
    prefill: str = ""
    """The answer begins with this, and the reply goes on from there."""
    asked: str = ""
    """This has the user's own words, of which `question` may be a rewriting."""


@dataclass(frozen=True)
class ModeOptions:
    k: int
    rule: Rule
    combine_strength: float

    @classmethod
    def of(cls, remembered: Ask, k: int | None, rule: Rule | None) -> "ModeOptions":
        """Takes the caller's choices, or else the store's, or else lorakiln's."""
        require_positive("k", k)
        if rule is not None:
            require_choice("compose", rule, get_args(Rule))
        rule = rule or remembered.compose or asking.DEFAULT_RULE
        return cls(k or remembered.k or asking.DEFAULT_K, rule, remembered.combine_strength)

    def request(self, mode: FixedMode, query: Query) -> GenerationRequest:
        bare = GenerationRequest(query.question, history=query.history, prefill=query.prefill)
        own = [hit.passage.titled for hit in query.hits]
        texts = own if query.texts is None else query.texts
        adapted = replace(bare, hits=query.hits, rule=self.rule)
        match mode:
            case "parametric":
                return adapted
            case "context":
                return replace(bare, texts=texts)
            case "combine":
                return replace(adapted, texts=texts, strength=self.combine_strength)
            case "closed-book":
                return bare


@dataclass(frozen=True)
class HitUse:
    route: asking.Route
    reason: asking.Why
    weight: float = 0.0


@dataclass(frozen=True)
class ModeResult:
    reply: GenerationResult
    uses: list[HitUse]
    citations: list[Citation]
    abstained: bool = False
    confidence: float = 0
    hits: Sequence[Hit] = ()
    """`uses` and `citations` are about these. If unset, the driver fills in the query's."""
    hops: list[Hop] = field(default_factory=list)
    disagreement: bool = False


def likelihood(reply: GenerationResult) -> float:
    """Returns the model's own probability of its reply, which stands in for a confidence."""
    return round(math.exp(reply.logprob), 2)  # later digits depend on its batch mates


def fixed_mode_result(
    request: GenerationRequest, hits: Sequence[Hit], reply: GenerationResult
) -> ModeResult:
    """Works out each hit's part in a fixed mode's answer, and the answer's citations."""
    uses, weights = [], with_sharers(request.hits, reply.weights)
    for n, hit in enumerate(hits):
        if n in weights:
            uses.append(HitUse("both" if request.texts else "adapter", "mode", weights[n]))
        elif request.texts:
            uses.append(HitUse("text", "mode"))
        else:
            uses.append(HitUse("unused", "outranked" if hit.adapter else hit.why_unbaked))
    used = {n: hit for n, hit in enumerate(hits) if uses[n].route != "unused"}
    return ModeResult(reply, uses, citations_in(used, request, reply), confidence=likelihood(reply))


def citations_in(
    hits: dict[int, Hit], request: GenerationRequest, reply: GenerationResult
) -> list[Citation]:
    passages = {n: hit.passage for n, hit in hits.items()}
    return cite(request.question, reply.text, passages)
