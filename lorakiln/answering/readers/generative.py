"""Readers that write their answer: the store's base model, or a model at an endpoint."""

import logging
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from lorakiln.answering.candidate import OUTRANKED, Candidate, HitUse
from lorakiln.answering.citations import cite, excerpt
from lorakiln.answering.readers.extractive import ExtractiveReader
from lorakiln.answering.request import Query
from lorakiln.generation.request import close_hits
from lorakiln.schemas.asking import Message
from lorakiln.schemas.errors import LorakilnError, brief

if TYPE_CHECKING:
    from lorakiln.generation.generator import Generator
    from lorakiln.models.endpoint import Endpoint

log = logging.getLogger(__name__)

UNCITED = 0.5
"""Multiplies the confidence of an endpoint's answer that goes beyond the passages' words."""
_DECLINED = "NOT IN THE TEXT"
_INSTRUCTION = (
    "Answer the question from the passages below alone. For a fact give a few words, and for a "
    "how-to the steps or the command, copied exactly. Follow any system message on the answer's "
    f"form. If the passages don't answer the question, reply {_DECLINED}."
)
_YES_OR_NO = re.compile(r"\A(?:yes|no)\b[.,:;]\s*(?=\S)", re.IGNORECASE)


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


@dataclass(frozen=True)
class EndpointReader:
    endpoint: "Endpoint"
    local: ExtractiveReader
    """Gives the confidence, and the answer too if the endpoint fails."""

    def read(self, queries: Sequence[Query], between_passes: Callable[[], None]) -> list[Candidate]:
        return [self._read(query, between_passes) for query in queries]

    def _read(self, query: Query, between_passes: Callable[[], None]) -> Candidate:
        import openai

        between_passes()
        extract = self.local.extract(query)
        quoted = self.local.candidate(query, extract)
        passages = [hit.passage for hit in query.hits]
        question = f"Question: {query.asked or query.question}"
        asked = "\n\n".join([_INSTRUCTION, *(each.titled for each in passages), question])
        sampling = {name: value for name, value in vars(query.sampling).items() if value}
        sampling.pop("top_k", None)  # OpenAI's API has none
        if query.sampling.seed is not None:
            sampling["seed"] = query.sampling.seed
        try:
            messages = [*query.history, Message("user", asked)]
            reply = self.endpoint.complete(
                messages, query.max_tokens, **{"temperature": 0} | sampling
            )
        except (LorakilnError, openai.APIError, ValueError) as error:
            log.warning("the local reader answered, since ask.endpoint failed: %s", brief(error))
            return quoted
        if not reply.text or _DECLINED in reply.text.upper():
            return replace(quoted, verdict="nearest", confidence=0, usage=reply.usage)
        evidence = cite(query.question, _YES_OR_NO.sub("", reply.text), dict(enumerate(passages)))
        confidence = extract.features.for_quote() * (1 if evidence else UNCITED)
        is_sure = evidence and confidence >= self.local.min_confidence
        return Candidate(
            text=reply.text,
            verdict="supported" if is_sure else "unsupported",
            hits=query.hits,
            uses=quoted.uses,
            evidence=evidence,
            confidence=confidence,
            usage=reply.usage,
            truncated=reply.truncated,
        )
