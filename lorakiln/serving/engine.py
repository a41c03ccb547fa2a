"""question -> search -> load adapters -> compose -> generate -> answer with sources"""

import threading
from collections.abc import Callable
from typing import TypeVar, get_args

from lorakiln.objects.locate import Location
from lorakiln.schemas.asking import DEFAULT_MAX_TOKENS, DEFAULT_MODE, Mode, Rule
from lorakiln.schemas.config import Precision
from lorakiln.schemas.errors import DamagedError, InputError
from lorakiln.schemas.results import Answer, SearchResult, Source
from lorakiln.serving.jobs import (
    Choices,
    Hit,
    require_choice,
    require_max_tokens,
    require_question,
    weights_of,
)
from lorakiln.serving.reader import Reader

Result = TypeVar("Result")


class Engine:
    """Answers from the snapshot that was the store's latest when the engine was made, and from
    the latest again once a file that it needs has been removed.

    Each model loads when it is first needed. Threads may share an engine, and take turns.
    `base_model` names another copy of the store's base model, if this machine keeps it elsewhere.
    """

    def __init__(
        self, store: Location, *, base_model: Location | None = None, precision: Precision = "auto"
    ) -> None:
        self._reader = Reader(store, base_model, precision)
        self._lock = threading.Lock()

    @property
    def snapshot(self) -> int:
        return self._reader.snapshot.number

    def search(self, query: str, k: int | None = None) -> SearchResult:
        """The nearest passages, weighed as far as retrieval alone can say."""
        require_question(query)
        return self._from_one_snapshot(lambda: self._search(query, k))

    def ask(
        self,
        question: str,
        mode: Mode = DEFAULT_MODE,
        k: int | None = None,
        compose: Rule | None = None,
        max_tokens: int = DEFAULT_MAX_TOKENS,
    ) -> Answer:
        """Without `k` or `compose`, those of the store's recipe hold, or else lorakiln's."""
        require_question(question)
        require_choice("mode", mode, get_args(Mode))
        require_max_tokens(max_tokens)
        return self._from_one_snapshot(lambda: self._ask(question, mode, k, compose, max_tokens))

    def _from_one_snapshot(self, read: Callable[[], Result]) -> Result:
        with self._lock:
            while True:
                try:
                    return read()
                except DamagedError:  # or removed by gc or erase, which both commit first
                    if not self._reader.move_on():
                        raise

    def _search(self, query: str, k: int | None) -> SearchResult:
        choices = Choices.of(self._reader.snapshot.recipe.ask, k, None)
        hits = self._reader.retriever.search(query, choices.k)
        return SearchResult(self.snapshot, self._sources(hits, weights_of(hits, choices.rule)))

    def _ask(
        self, question: str, mode: Mode, k: int | None, compose: Rule | None, max_tokens: int
    ) -> Answer:
        choices = Choices.of(self._reader.snapshot.recipe.ask, k, compose)
        answerer, hits = self._reader.answerer, []
        if mode != "closed-book":
            hits = self._reader.retriever.search(question, choices.k)
        job = choices.job(mode, question, hits)
        if overflow := answerer.overflow(job):
            raise InputError(
                f"{overflow}; shorten the question, lower k, or ask in parametric mode"
            )
        (reply,) = answerer.answer([job], max_tokens)
        sources = self._sources(hits, reply.weights or [0.0] * len(hits))
        return Answer(reply.text, False, mode, self.snapshot, sources)

    def _sources(self, hits: list[Hit], weights: list[float]) -> list[Source]:
        absolute = self._reader.store.files.absolute
        return [
            Source(
                document=hit.passage.document,
                title=hit.passage.title,
                text=hit.passage.text,
                score=hit.score,
                weight=weight,
                adapter_uri=absolute(hit.adapter.uri) if hit.adapter else None,
            )
            for hit, weight in zip(hits, weights, strict=True)
        ]
