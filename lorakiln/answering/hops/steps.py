"""The steps that a mode of several hops yields to its driver, and the trail of their results."""

from collections.abc import Generator
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

from lorakiln.answering.modes import HitUse, ModeResult, Query
from lorakiln.generation.request import GenerationResult
from lorakiln.schemas.asking import Mode
from lorakiln.schemas.records import Hit
from lorakiln.schemas.results import Hop


class Step(NamedTuple):
    """Asks for an answer from the query's hits. A draft is the adapters' own words, unchecked."""

    mode: Mode | Literal["draft"]
    query: Query


Steps = Generator[Step, ModeResult, ModeResult]
"""Yields steps, is sent their results, and returns the answer."""


@dataclass
class Trail:
    """Collects results, each with the query that it answers, into one with all their sources."""

    results: list[tuple[str, ModeResult]] = field(default_factory=list)
    spent: int = 0
    """Counts the prompt tokens of the results that were dropped."""

    def add(self, query: str, result: ModeResult) -> None:
        self.results.append((query, result))

    def drop(self, result: ModeResult) -> None:
        self.spent += result.reply.usage.prompt_tokens

    def joined(self, reply: GenerationResult | None = None) -> ModeResult:
        """Ends in `reply`, or else the last result's. It is supported only if every result is."""
        results = [result for _, result in self.results]
        places: dict[tuple[str, int], int] = {}
        hits: list[Hit] = []
        uses: list[HitUse] = []
        hops, citations = [], []
        for query, result in self.results:
            own = [
                places.setdefault((h.passage.document, h.passage.position), len(places))
                for h in result.hits
            ]
            for n, hit, use in zip(own, result.hits, result.uses, strict=True):
                if n == len(hits):
                    hits.append(hit)
                    uses.append(use)
                uses[n] = _both(uses[n], use)
            citations += [replace(each, source=own[each.source]) for each in result.citations]
            hops.append(Hop(query, result.reply.text, [own[n] for n in used(result)]))
        reply = reply or results[-1].reply
        spent = self.spent + sum(each.reply.usage.prompt_tokens for each in results)
        return replace(
            results[-1],
            reply=replace(reply, usage=replace(reply.usage, prompt_tokens=spent)),
            uses=uses,
            citations=list(dict.fromkeys(citations)) * all(each.citations for each in results),
            confidence=min(each.confidence for each in results),
            hits=hits,
            hops=hops * (len(hops) > 1),
        )


def used(result: ModeResult) -> list[int]:
    """Returns the places of the hits that the result cites, or else of those that it drew on."""
    cited = [*dict.fromkeys(each.source for each in result.citations)]
    return cited or [n for n, use in enumerate(result.uses) if use.route != "unused"]


def _both(first: HitUse, second: HitUse) -> HitUse:
    if "unused" in (first.route, second.route):
        return second if first.route == "unused" else first
    route = first.route if first.route == second.route else "both"
    return HitUse(route, second.reason, max(first.weight, second.weight))
