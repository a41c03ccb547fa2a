"""The one entry for questions from Python, HTTP and eval, and the snapshot that they get."""

import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, Self, TypeVar

from lorakiln.answering.candidate import Candidate
from lorakiln.answering.conversation import without_repeating
from lorakiln.answering.driver import Driver
from lorakiln.answering.erasures import Erasures
from lorakiln.answering.modes import MODES, ReaderOf, answer
from lorakiln.answering.readers.generative import rewritten
from lorakiln.answering.render import as_stated, render, source
from lorakiln.answering.request import AskRequest, Query
from lorakiln.answering.snapshot import SnapshotView
from lorakiln.generation.request import UndecodedError, weights_of
from lorakiln.objects.locate import Location
from lorakiln.queries.followups import asks_why, standalone
from lorakiln.queries.forms import asking_part, require_few_parts
from lorakiln.queries.small_talk import (
    small_talk_reply,
    without_greeting,
    without_small_talk,
)
from lorakiln.retrieval.filtering import Filter
from lorakiln.schemas.asking import DEFAULT_MODE, Message, Mode, Rule, Sampling
from lorakiln.schemas.config import Precision
from lorakiln.schemas.errors import (
    ConfigError,
    DamagedError,
    InputError,
    LorakilnError,
    StoreError,
    brief,
)
from lorakiln.schemas.results import Answer, SearchResult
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

    def find(self, request: AskRequest, scope: Filter | None = None) -> SearchResult:
        """Does what `search` does, for a request that is already made."""

        def search(view: SnapshotView) -> SearchResult:
            query = Query.of(request, view.settings)
            question = view.retriever.spelled(query.question, query.filter)
            hits = view.retriever.find(question, query.k, query.filter).hits
            weighted = zip(hits, weights_of(hits, query.rule), strict=True)
            sources = [replace(source(view, hit), weight=w) for hit, w in weighted]
            return SearchResult(view.snapshot.number, sources)

        return self.from_one_snapshot(search, scope)

    def answer(
        self, request: AskRequest, on_text: OnText = lambda text: None, scope: Filter | None = None
    ) -> Answer:
        """Does what `ask` does, for a request that is already made, and can stream."""
        return self.from_one_snapshot(lambda view: _answer(view, request, on_text), scope)

    def from_one_snapshot(
        self, read: Callable[[SnapshotView], Result], scope: Filter | None = None
    ) -> Result:
        """Calls `read` on the view of the scope, and again on a later one if it has lost a file."""
        if not self._erasures.listed() <= erased_hashes(self.view.tombstones):
            with suppress(LorakilnError):  # it then leaves out what was erased, or sets `refusal`
                self.refresh()
        while True:
            if self.refusal:
                raise StoreError(self.refusal)
            try:
                return read((view := self.view).within(scope))
            except DamagedError:  # or removed by gc or erase, which both commit first
                if not view.is_outdated():
                    raise
            try:
                self.refresh()
            except LorakilnError:
                if self.view is view:
                    raise


def _answer(view: SnapshotView, request: AskRequest, on_text: OnText) -> Answer:
    """Takes one message through the pipeline: rewrite, retrieve, run the mode, render."""
    asked, mode = request.question, request.mode
    query, bare, question = Query.of(request, view.settings), asked, asked
    if (method := MODES[mode]).retrieves:
        if (reply := small_talk_reply(asked)) and not view.matcher.find(asked, query.filter, []):
            return Answer(reply, False, mode, view.snapshot.number, [], small_talk=True)
        history, bare = without_small_talk(request.history), without_greeting(asked)
        question = _standalone(view, bare, as_stated(history), method.reads)
        query = replace(query, question=question, history=history, asked=asked)
        query = view.retrieve(query, method.reads)
    if method.reader and (part := _part_to_read(view, query, method.reader)):
        query = replace(query, question=part, asked=part, is_shortened=True)
        query = view.retrieve(query, method.reads)

    def run(query: Query) -> Candidate:
        return candidates(view, mode, [query], on_text)[0]

    may_repeat = method.reads and asks_why(bare) and (query.background or question != bare)
    found = without_repeating(query, run) if may_repeat else run(query)
    if found.overflow:
        advice = "shorten the question, lower k, or ask in parametric mode"
        raise TooLongError(f"{found.overflow}; {advice}")
    rendered = render(view, query, mode, found)
    return replace(rendered, standalone_question=query.question if query.question != bare else None)


def _standalone(view: SnapshotView, question: str, history: Sequence[Message], reads: bool) -> str:
    """Rewrites a follow-up: by the generative reader if the mode has one, or else by rules."""
    if reads and history and view.settings.reader:
        require_named(view.settings.endpoint)
        if (writer := view.writer) and (whole := rewritten(writer, question, history)):
            return whole
    return standalone(question, history)


def candidates(
    view: SnapshotView, mode: Mode, queries: Sequence[Query], on_text: OnText = lambda text: None
) -> list[Candidate]:
    """Runs the mode on queries whose hits were retrieved from the view, in one batch."""
    if (method := MODES[mode]).reads:
        require_named(view.settings.endpoint)
    # Of `reader`'s answers, only a correction's is decoded.
    decoded = (query for query in queries if mode != "reader" or query.correction)
    remote = next(map(view.remote_for, decoded), None)
    driver = Driver(view, (lambda text: on_text("")) if method.reads else on_text, remote)
    while True:
        try:
            return driver.run([answer(view, query, method.answer) for query in queries])
        except UndecodedError as error:
            if not driver.do_without(error):
                raise


def _part_to_read(view: SnapshotView, query: Query, reader_of: ReaderOf) -> str | None:
    """Returns the sentences that ask, if the whole question is too long for the reader."""
    if query.correction or (query.hits and query.hits[0].passage.kind == "pair"):
        return None
    require_few_parts(query.question)
    if (reader := reader_of(view)) and not reader.spans.fits(query.question):
        return asking_part(query.question, reader.spans.fits)
    return None
