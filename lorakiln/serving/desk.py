"""question -> search -> load adapters -> compose -> generate -> answer with sources"""

import threading
from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from typing import TypeVar

from lorakiln.schemas.errors import DamagedError, InputError
from lorakiln.schemas.results import Answer, SearchResult, Source
from lorakiln.serving.auto import Auto, Case
from lorakiln.serving.followups import background
from lorakiln.serving.jobs import Choices, Hit, weights_of
from lorakiln.serving.outcomes import Outcome, outcome_of
from lorakiln.serving.reader import Reader
from lorakiln.serving.request import Request

Result = TypeVar("Result")


class TooLongError(InputError):
    """The prompt doesn't fit the base model."""


class Desk:
    """Takes requests from any thread, and serves each from one snapshot."""

    def __init__(self, reader: Reader, prepare: Callable[[Reader], object] = lambda r: 0) -> None:
        """Every reader is prepared before it gets a request."""
        self.reader = reader
        self._prepare = prepare
        self._moving = threading.Lock()
        prepare(reader)

    def refresh(self) -> bool:
        """Moves on to the latest snapshot. Requests under way keep theirs."""
        with self._moving:
            if reader := self.reader.following():
                self._prepare(reader)
                self.reader = reader
            return reader is not None

    def search(self, request: Request) -> SearchResult:
        return self._from_one_snapshot(lambda reader: _search(reader, request))

    def ask(self, request: Request, watch: Callable[[str], None] = lambda text: None) -> Answer:
        """`watch` is told between passes how the answer begins, and may end it by raising."""
        return self._from_one_snapshot(lambda reader: _ask(reader, request, watch))

    def _from_one_snapshot(self, read: Callable[[Reader], Result]) -> Result:
        while True:
            try:
                return read(reader := self.reader)
            except DamagedError:  # or removed by gc or erase, which both commit first
                if not reader.is_outdated():
                    raise
                self.refresh()


def _search(reader: Reader, request: Request) -> SearchResult:
    choices = Choices.of(reader.settings, request.k, request.rule)
    hits = reader.retriever.find(request.question, choices.k, request.filter).hits
    weights = weights_of(hits, choices.rule)
    sources = [replace(s, weight=w) for s, w in zip(_sources(reader, hits), weights, strict=True)]
    return SearchResult(reader.snapshot.number, sources)


def _ask(reader: Reader, request: Request, watch: Callable[[str], None]) -> Answer:
    hits, outcome = _outcome(reader, request, watch)
    if cause := outcome.reply.overflow:
        raise TooLongError(f"{cause}; shorten the question, lower k, or ask in parametric mode")
    uses = zip(_sources(reader, hits), outcome.uses, strict=True)
    return Answer(
        answer=outcome.reply.text,
        abstained=outcome.abstained,
        mode=request.mode,
        snapshot=reader.snapshot.number,
        sources=[replace(source, **asdict(use)) for source, use in uses],
        supported=bool(outcome.citations),
        citations=outcome.citations,
        truncated=outcome.reply.truncated,
        usage=outcome.reply.usage,
    )


def _outcome(
    reader: Reader, request: Request, watch: Callable[[str], None]
) -> tuple[list[Hit], Outcome]:
    question, history, mode = request.question, request.history, request.mode
    choices, hits = Choices.of(reader.settings, request.k, request.rule), []
    if mode != "closed-book":
        before = background(question, history)
        found = reader.retriever.find(question, choices.k, request.filter, before, mode == "auto")
        hits = found.hits
    if mode == "auto":
        # Nothing is shown before it has been checked, since it may yet be replaced.
        auto = Auto(reader, choices, request.max_tokens, request.sampling, lambda: watch(""))
        return hits, auto.answer([Case(question, hits, found.relevance, history)])[0]
    job = choices.job(mode, question, hits, history)
    (reply,) = reader.answerer.answer([job], request.max_tokens, request.sampling, watch)
    return hits, outcome_of(job, hits, reply)


def _sources(reader: Reader, hits: Sequence[Hit]) -> list[Source]:
    return [
        Source(
            document=hit.passage.document,
            title=hit.passage.title,
            text=hit.passage.text,
            score=hit.score,
            weight=0.0,
            adapter_uri=reader.store.files.absolute(hit.adapter.uri) if hit.adapter else None,
            position=hit.passage.position,
        )
        for hit in hits
    ]
