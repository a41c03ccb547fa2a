"""The reader of a store that names none: its base model."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from lorakiln.answering.candidate import OUTRANKED, Candidate, HitUse
from lorakiln.answering.citations import excerpt
from lorakiln.answering.request import Query
from lorakiln.generation.request import close_hits

if TYPE_CHECKING:
    from lorakiln.generation.generator import Generator


@dataclass(frozen=True)
class BaseModelReader:
    """Reads the close hits. Of a baked one, it reads only the sentences that could be cited."""

    generator: "Generator"

    def read(self, queries: Sequence[Query], between_passes: Callable[[], None]) -> list[Candidate]:
        """Answers in one batch, within the first query's limits, which all of them share."""
        shown = [self._fitting(query) for query in queries]
        requests = [query.prompt(texts=query.texts or ()) for query in shown]
        limits = queries[0].max_tokens, queries[0].sampling
        replies = self.generator.generate(requests, *limits, lambda text: between_passes())
        found = map(Candidate.generated, shown, requests, replies)
        return list(map(_with_unread_hits, queries, found))

    def _fitting(self, query: Query) -> Query:
        """Returns the query with the best hits whose texts fit the prompt, and at least one."""
        hits = query.hits[: len(close_hits(dict(enumerate(query.hits))))]
        shown = (excerpt(query.question, h.passage) if h.adapter else h.passage for h in hits)
        texts = [passage.titled for passage in shown]
        while len(texts) > 1 and not self.generator.fits(query.prompt(texts=texts)):
            texts.pop()
        return replace(query, hits=hits[: len(texts)], texts=texts)


def _with_unread_hits(query: Query, found: Candidate) -> Candidate:
    close = len(close_hits(dict(enumerate(query.hits))))
    unread = [HitUse("unused", "too-long")] * (close - len(found.hits))
    unread += [OUTRANKED] * (len(query.hits) - close)
    return replace(found, hits=query.hits, uses=[*found.uses, *unread])
