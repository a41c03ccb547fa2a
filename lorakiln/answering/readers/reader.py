"""Reads stored passages for an answer: with the local models, or else through an endpoint."""

import logging
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING

from lorakiln.answering.citations import cite
from lorakiln.answering.modes import Query
from lorakiln.answering.readers.extractor import Extract, Piece, Text
from lorakiln.answering.readers.second_opinion import GUESS, reconsidered
from lorakiln.generation.request import GenerationResult
from lorakiln.queries.followups import background
from lorakiln.queries.forms import wants_sentences
from lorakiln.schemas.asking import DOUBT, UNSURE, Message, Sampling
from lorakiln.schemas.errors import LorakilnError, brief
from lorakiln.schemas.records import Passage
from lorakiln.schemas.results import Citation, Usage
from lorakiln.text.english import CODE

if TYPE_CHECKING:
    from lorakiln.answering.readers.models import ReaderModels

log = logging.getLogger(__name__)

UNCITED = 0.5
"""Multiplies the confidence of an endpoint's answer that goes beyond the passages' words."""
_DECLINED = "NOT IN THE TEXT"
_INSTRUCTION = (
    "Answer the question from the passages below alone. For a fact give a few words, and for a "
    "how-to the steps or the command, copied exactly. Follow any system message on the answer's "
    f"form. If the passages don't answer the question, reply {_DECLINED}."
)
_VERDICT = re.compile(r"\A(?:yes|no)\b[.,:;]\s*(?=\S)", re.IGNORECASE)


@dataclass(frozen=True)
class Reading:
    reply: GenerationResult
    confidence: float
    citations: list[Citation]
    """There are none, unless the answer is probably right."""


@dataclass(frozen=True)
class Reader:
    models: "ReaderModels"
    min_confidence: float
    max_tokens: int
    sampling: Sampling

    def extract(self, query: Query, texts: Sequence[Text], reconsider: bool = False) -> Extract:
        extractor, second = self.models.extractor, self.models.second
        extract = extractor.extract(
            query.question, texts, background(query.question, query.history)
        )
        if reconsider and second:
            again = partial(reconsidered, second, query.question, texts, extract)
            extract = extractor.compute.run(again)
        return (
            replace(extract, pieces=extract.context) if wants_sentences(query.history) else extract
        )

    def read(self, query: Query) -> Reading:
        """Answers from the text of the query's hits, of which there is at least one."""
        passages = [hit.passage for hit in query.hits]
        texts = [
            Text(h.passage.title, h.passage.text, h.log_odds, h.passage.kind) for h in query.hits
        ]
        extract = self.extract(query, texts, reconsider=not self.models.endpoint)
        is_sure = extract.confidence >= self.min_confidence
        if written := self._written(query, extract):
            return written
        said = answer_of(texts, extract)
        is_guess = extract.is_span and extract.confidence >= GUESS and not CODE.search(said)
        if not is_sure:
            said = said + UNSURE if is_guess else DOUBT + quote(texts, extract.context)
        reply = self.limited(said, extract.tokens)
        return Reading(reply, extract.confidence, citations_of(passages, extract.context) * is_sure)

    def limited(self, text: str, prompt_tokens: int) -> GenerationResult:
        """Cuts a quotation where generation would have ended: at a stop, or at `max_tokens`."""
        text = text[: min((text.index(s) for s in self.sampling.stop if s in text), default=None)]
        ends = self.models.extractor.spans.token_ends(text)
        kept, is_cut = ends[: self.max_tokens], len(ends) > self.max_tokens
        text = text[: kept[-1]] if is_cut else text
        return GenerationResult(text.strip(), [], Usage(prompt_tokens, len(kept)), is_cut)

    def _written(self, query: Query, extract: Extract) -> Reading | None:
        """Returns the endpoint's answer, unless there is no endpoint or it fails."""
        if not (endpoint := self.models.endpoint):
            return None
        import openai

        passages = [hit.passage for hit in query.hits]
        shown = (passage.titled for passage in passages)
        question = f"Question: {query.asked or query.question}"
        asked = Message("user", "\n\n".join([_INSTRUCTION, *shown, question]))
        sampling = {name: value for name, value in vars(self.sampling).items() if value}
        sampling.pop("top_k", None)  # OpenAI's API has none
        if self.sampling.seed is not None:
            sampling["seed"] = self.sampling.seed
        try:
            reply = endpoint.complete(
                [*query.history, asked], self.max_tokens, **{"temperature": 0} | sampling
            )
        except (LorakilnError, openai.APIError, ValueError) as error:
            log.warning("the local reader answered, since ask.endpoint failed: %s", brief(error))
            return None
        if not reply.text or _DECLINED in reply.text.upper():
            nearest = DOUBT + quote(passages, extract.context)
            return Reading(self.limited(nearest, reply.usage.prompt_tokens), 0, [])
        citations = cite(query.question, _VERDICT.sub("", reply.text), dict(enumerate(passages)))
        confidence = extract.evidence.for_quote() * (1 if citations else UNCITED)
        result = GenerationResult(reply.text, [], reply.usage, reply.truncated)
        return Reading(result, confidence, citations * (confidence >= self.min_confidence))


def quote(texts: Sequence[Text | Passage], pieces: Sequence[Piece]) -> str:
    """Joins the pieces. Neighbours keep the space between them, and a table's rows stay a table."""
    said, last = "", None
    for piece in pieces:
        text = texts[piece.source].text
        if last:
            gap = text[last.end : piece.start] if last.source == piece.source else "?"
            are_rows = said.endswith("|") and text[piece.start] == "|"
            said += "\n" if are_rows else gap if gap.isspace() else "\n\n"
        said, last = said + text[piece.start : piece.end], piece
    return said


def answer_of(texts: Sequence[Text], extract: Extract) -> str:
    """Returns the segments as they are written, or the span on one line."""
    said = quote(texts, extract.pieces)
    return re.sub(r"\s*\n\s*", " ", said) if extract.is_span and "\n\n" not in said else said


def citations_of(passages: Sequence[Passage], pieces: Sequence[Piece]) -> list[Citation]:
    return [
        Citation(n, (p := passages[n]).document, p.position, p.text[start:end], start, end)
        for n, start, end in pieces
    ]
