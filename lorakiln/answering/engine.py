"""The one entry for questions, from Python, HTTP and eval: retrieve -> generate -> cite."""

import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from typing import Any, Self, TypeVar

from lorakiln.answering.driver import Driver
from lorakiln.answering.erasures import Erasures
from lorakiln.answering.modes import ModeOptions, ModeResult, Query
from lorakiln.answering.readers.bounds import SHORTENED, shortened
from lorakiln.answering.request import AskRequest
from lorakiln.answering.snapshot import SnapshotView
from lorakiln.generation.request import weights_of
from lorakiln.objects.locate import Location
from lorakiln.queries.followups import standalone
from lorakiln.queries.small_talk import (
    small_talk_reply,
    without_greeting,
    without_small_talk,
)
from lorakiln.retrieval.filtering import Filter
from lorakiln.schemas.asking import DEFAULT_MODE, READING_MODES, Message, Mode, Rule, Sampling
from lorakiln.schemas.config import Precision
from lorakiln.schemas.errors import (
    ConfigError,
    DamagedError,
    InputError,
    LorakilnError,
    StoreError,
    brief,
)
from lorakiln.schemas.records import Hit
from lorakiln.schemas.results import Answer, SearchResult, Source
from lorakiln.schemas.settings import Layers
from lorakiln.schemas.snapshot import erased_hashes
from lorakiln.schemas.trust import require_named

Result = TypeVar("Result")
OnText = Callable[[str], None]
"""Gets the answer so far, between forward passes. It may end the work by raising."""


class TooLongError(InputError):
    """The prompt doesn't fit the base model."""


class Engine:
    """Answers from the snapshot that was the store's latest when the engine was made, and from
    the latest again after `refresh`, an erase, or the removal of a file that it needs.

    Each model loads when it is first needed. Threads may share an engine, and then share passes.
    `base_model` names another copy of the store's base model, if this machine keeps it elsewhere.
    `config` overrides the store's `ask` settings.
    """

    def __init__(
        self,
        store: Location,
        *,
        base_model: Location | None = None,
        precision: Precision = "auto",
        config: Layers = None,
    ) -> None:
        self._open(SnapshotView(store, base_model, precision, config=config), lambda view: None)

    @classmethod
    def from_view(cls, view: SnapshotView, prepare: Callable[[SnapshotView], None]) -> Self:
        """Makes an engine that calls `prepare` on this view and each later one, before using it."""
        engine = cls.__new__(cls)
        engine._open(view, prepare)
        return engine

    def _open(self, view: SnapshotView, prepare: Callable[[SnapshotView], None]) -> None:
        self.view, self._prepare, self._refreshing = view, prepare, threading.Lock()
        self._erasures = Erasures(view.store)
        self.refusal: str | None = None
        """Says why nothing is answered, while the only snapshot that opens has erased text."""
        prepare(view)

    @property
    def snapshot(self) -> int:
        return self.view.snapshot.number

    def refresh(self) -> bool:
        """Takes the store's latest snapshot. Returns False if it had that one already.

        If that fails, it keeps its snapshot, but shows nothing that has been erased since.
        """
        with self._refreshing:  # requests under way keep their snapshot
            try:
                return self._take(self.view.following())
            except Exception as error:
                try:
                    self._take(self.view.without_erased())
                except Exception:
                    self.refusal = (
                        f"snapshot {self.snapshot} may have what was erased since, "
                        f"and the latest doesn't open: {brief(error)}"
                    )
                raise

    def _take(self, view: SnapshotView | None) -> bool:
        if view:
            self._prepare(view)
            self.view = view
        self.refusal = None
        return view is not None

    def search(
        self,
        query: str,
        k: int | None = None,
        *,
        documents: Iterable[str] | None = None,
        metadata: Mapping[str, Any] | None = None,
    ) -> SearchResult:
        """Returns the nearest passages, each with the weight that retrieval alone gives it."""
        return self.find(AskRequest(query, k=k, filter=Filter.of(documents, metadata)))

    def ask(
        self,
        question: str,
        mode: Mode = DEFAULT_MODE,
        k: int | None = None,
        compose: Rule | None = None,
        max_tokens: int | None = None,
        *,
        documents: Iterable[str] | None = None,
        metadata: Mapping[str, Any] | None = None,
        history: Sequence[Mapping[str, Any]] = (),
        sampling: Sampling | None = None,
    ) -> Answer:
        """Answers a question, with the passages that it drew on and the sentences that support it.

        Without `k`, `compose` or `max_tokens`, the store's hold, or else lorakiln's.
        `documents` and `metadata` limit the passages, and so the adapters. `history` has the
        earlier messages, each with a `role` and its `content`.
        """
        if not all(isinstance(m, Mapping) and isinstance(m.get("content"), str) for m in history):
            raise ConfigError('history takes messages such as {"role": "user", "content": "Hi"}')
        earlier = [Message(message.get("role", ""), message["content"]) for message in history]
        filter, sampling = Filter.of(documents, metadata), sampling or Sampling()
        request = AskRequest(question, mode, k, compose, max_tokens, earlier, filter, sampling)
        return self.answer(request)

    def find(self, request: AskRequest) -> SearchResult:
        """Does what `search` does, for a request that is already made."""

        def search(view: SnapshotView) -> SearchResult:
            options = ModeOptions.of(view.settings, request.k, request.rule)
            hits = view.retriever.find(request.question, options.k, request.filter).hits
            weighted = zip(_sources(view, hits), weights_of(hits, options.rule), strict=True)
            return SearchResult(view.snapshot.number, [replace(s, weight=w) for s, w in weighted])

        return self.from_one_snapshot(search)

    def answer(self, request: AskRequest, on_text: OnText = lambda text: None) -> Answer:
        """Does what `ask` does, for a request that is already made, and can stream."""
        return self.from_one_snapshot(lambda view: self._answer(view, request, on_text))

    def answer_batch(
        self,
        mode: Mode,
        queries: Sequence[Query],
        options: ModeOptions,
        max_tokens: int | None,
        sampling: Sampling | None = None,
        on_text: OnText = lambda text: None,
        view: SnapshotView | None = None,
    ) -> list[ModeResult]:
        """Answers queries whose hits were retrieved from `view`, by default the engine's own."""
        view = view or self.view
        if mode in READING_MODES:
            require_named(view.settings.endpoint)
        limit, sampling = max_tokens or view.settings.max_tokens, sampling or Sampling()
        return Driver(view, options, limit, sampling, on_text).answer(mode, queries)

    def from_one_snapshot(self, read: Callable[[SnapshotView], Result]) -> Result:
        """Calls `read` on the view, and again on a later one if that has lost a file."""
        if not self._erasures.listed() <= erased_hashes(self.view.tombstones):
            with suppress(LorakilnError):  # it then leaves out what was erased, or sets `refusal`
                self.refresh()
        while True:
            if self.refusal:
                raise StoreError(self.refusal)
            try:
                return read(view := self.view)
            except DamagedError:  # or removed by gc or erase, which both commit first
                if not view.is_outdated():
                    raise
            try:
                self.refresh()
            except LorakilnError:
                if self.view is view:
                    raise

    def _answer(self, view: SnapshotView, request: AskRequest, on_text: OnText) -> Answer:
        asked, mode, only = request.question, request.mode, request.filter
        options = ModeOptions.of(view.settings, request.k, request.rule)
        query, rewritten, note = Query(asked, [], history=request.history), None, ""
        if mode != "closed-book":
            if (reply := small_talk_reply(asked)) and not view.gate.find(asked, only, []):
                return Answer(reply, False, mode, view.snapshot.number, [], small_talk=True)
            history, bare = without_small_talk(request.history), without_greeting(asked)
            question = standalone(bare, history)
            rewritten = question if question != bare else None
            judged = mode in READING_MODES
            query = view.retrieve(question, options.k, only, history, judged)
            if part := shortened(view, mode, query):
                query = view.retrieve(part, options.k, only, history, judged)
                rewritten, note = part, SHORTENED.format(part)
            query = replace(query, asked=part or asked)
        (result,) = self.answer_batch(
            mode, [query], options, request.max_tokens, request.sampling, on_text, view
        )
        if cause := result.reply.overflow:
            raise TooLongError(f"{cause}; shorten the question, lower k, or ask in parametric mode")
        uses = zip(_sources(view, result.hits), result.uses, strict=True)
        return Answer(
            answer=result.reply.text + note,
            abstained=result.abstained,
            mode=mode,
            snapshot=view.snapshot.number,
            sources=[replace(source, **asdict(use)) for source, use in uses],
            supported=bool(result.citations),
            citations=result.citations,
            truncated=result.reply.truncated,
            usage=result.reply.usage,
            confidence=result.confidence,
            hops=result.hops,
            disagreement=result.disagreement,
            standalone_question=rewritten,
        )


def _sources(view: SnapshotView, hits: Sequence[Hit]) -> list[Source]:
    return [
        Source(
            document=hit.passage.document,
            title=hit.passage.title,
            text=hit.passage.text,
            score=hit.score,
            weight=0.0,
            adapter_uri=view.store.files.absolute(hit.adapter.uri) if hit.adapter else None,
            position=hit.passage.position,
            kind=hit.passage.kind,
        )
        for hit in hits
    ]
