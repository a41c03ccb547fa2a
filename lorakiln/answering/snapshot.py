"""One snapshot of a store, opened for questions. Each model loads when it is first needed."""

import copy
import os
import threading
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Self, get_args

from cachetools import LRUCache

from lorakiln.answering.conversation import topic
from lorakiln.answering.pass_rate import PassRate
from lorakiln.answering.readers.base import Reader
from lorakiln.answering.readers.base_model import BaseModelReader
from lorakiln.answering.readers.extractive import ExtractiveReader
from lorakiln.answering.readers.generative import GenerativeReader
from lorakiln.answering.readers.verification import Verifier
from lorakiln.answering.readers.writers import EndpointWriter, LocalWriter, Writer
from lorakiln.answering.request import Query
from lorakiln.generation.request import GenerationRequest, runs_alone
from lorakiln.models.ask_models import ModelLoader, loader_for
from lorakiln.models.compute import Runtime
from lorakiln.models.hub import ModelFiles, find_exactly
from lorakiln.objects.locate import Location
from lorakiln.retrieval.catalog import Catalog, ScopedCatalog, table_cache
from lorakiln.retrieval.filtering import Filter
from lorakiln.retrieval.matching import QuestionMatcher
from lorakiln.retrieval.retriever import Retriever, ScopedRetriever
from lorakiln.schemas.asking import require_choice
from lorakiln.schemas.config import AskRole, Model, Precision
from lorakiln.schemas.errors import LorakilnError, StoreError
from lorakiln.schemas.settings import Layers, merged, resolve_ask
from lorakiln.schemas.snapshot import Snapshot, Tombstone, erased_hashes
from lorakiln.schemas.trust import require_named
from lorakiln.store.erasure import Erasure
from lorakiln.store.store import Store

if TYPE_CHECKING:
    from lorakiln.generation.generator import Generator
    from lorakiln.generation.remote import RemoteGenerator

ENDPOINT_TIMEOUT, ENDPOINT_RETRIES = 60, 1
SCOPES_KEPT = 128


class SnapshotView:
    """Holds one snapshot's catalog, retriever and generator. Threads may share it."""

    erased_since: list[Tombstone]
    """The erases that are known of, and that this view doesn't reflect."""
    _generator_role = "generator"

    def __init__(
        self,
        store: Location,
        base_model: Location | None = None,
        precision: Precision = "auto",
        snapshot: int | None = None,
        config: Layers = None,
        runtime: Runtime | None = None,
    ) -> None:
        require_choice("precision", precision, get_args(Precision))
        self.store, self.runtime = Store(store), runtime or Runtime()
        self._precision, self._overrides = precision, merged(config)
        self._tables = table_cache(self.store, self.runtime.store_timeout)
        latest = self.store.current()
        self._open(self.store.snapshots.earlier(latest, snapshot) if snapshot else latest)
        self._copy = None if base_model is None else find_base(self.snapshot, base_model)

    def following(self) -> Self | None:
        """Returns a view of the latest snapshot that shares these models, or None if this is it."""
        before, latest = self.snapshot, self.store.current()
        self.erased_since = [each for each in latest.tombstones if each not in self.tombstones]
        if latest.commit_id == before.commit_id:
            return None
        if self._copy and latest.fingerprints.base != before.fingerprints.base:
            find_base(latest, self._copy.folder)
        return self._reopened(latest, latest.tombstones)

    def without_erased(self) -> Self | None:
        """Returns this snapshot as later erases have revised it, or None if there were none.

        It is for when the latest can't be opened, and raises if it would show what was erased.
        """
        with suppress(LorakilnError):
            self.erased_since = [t for t in self.store.tombstones() if t not in self.tombstones]
        if not self.erased_since:
            return None
        own = self.snapshot
        with suppress(LorakilnError):
            own = self.store.snapshots.earlier(self.store.current(), own.number)
        view = self._reopened(own, [*self.tombstones, *self.erased_since])
        if own.commit_id != self.snapshot.commit_id or view._holds(self.erased_since):
            raise StoreError(f"snapshot {own.number} can't be had without what was erased")
        return view

    def within(self, scope: Filter | None) -> Self:
        """Returns a view that has only the documents which pass `scope`, or without one this view.

        Nothing in it has learned from another document, or counts one. It shares the models.
        """
        if scope is None:
            return self
        with self._scoping:
            if scope not in self._scoped:
                self._scoped[scope] = self._narrowed(scope)
            return self._scoped[scope]

    def is_outdated(self) -> bool:
        """Returns whether the store has another snapshot, and False if it can't say."""
        with suppress(LorakilnError):
            is_passed = self.store.snapshots.highest() > self.snapshot.number  # even if unreadable
            return is_passed or self.store.current().commit_id != self.snapshot.commit_id
        return False

    def retrieve(self, query: Query, judged: bool = True) -> Query:
        """Returns the query with its passages and any correction, and if `judged` its relevance.

        Its question comes back with its typos mended.
        """
        filter = query.filter
        question = self.retriever.spelled(query.question, filter)
        if question != query.question and self.matcher.find(query.question, filter, []):
            question = query.question  # a correction may use words that no passage has
        before, keeps = topic(self.retriever, question, query, self.matcher.keeps(question))
        hits, relevance = self.retriever.find(question, query.k, filter, before, judged, keeps)
        found = replace(query, question=question, background=before, hits=hits, relevance=relevance)
        texts = (hit.passage for hit in hits if hit.passage.kind == "text")
        found = replace(found, neighbours=[n for p in texts for n in self.catalog.neighbours(p)])
        return replace(found, correction=self.matcher.find(question, filter, hits))

    def reader(self, extractive: bool = False) -> Reader:
        """Returns the store's reader, which is its base model if it has no other at present.

        With `extractive` it raises instead, or takes the default reader if the store names none.
        """
        local = self.load_extractive() if extractive else self.extractive
        if local is None:
            return BaseModelReader(self.generator)
        return GenerativeReader(writer, local) if (writer := self.writer) else local

    @property
    def extractive(self) -> ExtractiveReader | None:
        """Returns the reader that `ask.reader` names, unless its models don't load at present."""
        loaders = (self.loader(role) for role in ("reader", "segment_ranker"))
        is_loaded = self.settings.reader and all(loader.load() for loader in loaders)
        return self.load_extractive() if is_loaded else None

    def load_extractive(self) -> ExtractiveReader:
        """Returns the extractive reader, or raises the reason why its models don't load."""
        spans, ranker = self.loader("reader").require(), self.loader("segment_ranker").require()
        second = self.loader("second_reader").load() if self.settings.second_reader else None
        return ExtractiveReader(
            spans=spans,
            ranker=ranker,
            second=second and Verifier(second, self.runtime.compute),
            compute=self.runtime.compute,
            min_confidence=self.settings.min_confidence,
        )

    def loader(self, role: AskRole) -> ModelLoader:
        return loader_for(role, self.settings, self.runtime)

    @property
    def writer(self) -> Writer | None:
        """Returns the instruction model that writes the reader's answers, if there is one."""
        url, name = self.settings.endpoint, self.settings.endpoint_model
        if not (url and name):
            model = self.settings.generative_reader and self.loader("generative_reader").load()
            return LocalWriter(model, self.runtime.compute) if model else None
        from lorakiln.models.endpoint import Endpoint

        given = url, name, "ask.endpoint_model", ENDPOINT_TIMEOUT, ENDPOINT_RETRIES
        endpoint = self.runtime.models.get("endpoint", (type(url), given), lambda: Endpoint(*given))
        return EndpointWriter(endpoint)

    @property
    def base(self) -> ModelFiles:
        return self._copy or find_base(self.snapshot)

    @cached_property
    def generator(self) -> "Generator":
        snapshot = self.snapshot

        def load() -> "Generator":
            folder = self.base.folder
            # Imported late: a mistyped store or argument shouldn't wait for torch to be told so.
            from lorakiln.generation.generator import Generator

            given = snapshot.warmup, self._precision, self.runtime, snapshot.fingerprints.base
            return Generator(self.store, folder, *given)

        identity = (snapshot.fingerprints.base, snapshot.warmup)
        return self.runtime.models.get(self._generator_role, identity, load)

    def _narrowed(self, filter: Filter) -> Self:
        view, scope = copy.copy(self), self.retriever.scope(filter)
        view.snapshot, view.pass_rate, view._scoped = scope.snapshot, PassRate(), LRUCache(1)
        if scope.is_warmed_up:  # the warm-up is part of the loaded model, so it takes another
            vars(view).pop("generator", None)
            view._generator_role = "generator without a warm-up"
        view.catalog = ScopedCatalog(self.store, scope, self._tables)
        view.retriever = ScopedRetriever(self.retriever, scope, view.catalog)
        given = view.catalog, view.retriever, self.settings, self.runtime, scope
        view.matcher = QuestionMatcher(self.store, scope.snapshot, *given)
        return view

    @cached_property
    def remote(self) -> "RemoteGenerator | None":
        """Returns what decodes at `ask.adapter_endpoint`, if that is set."""
        if not (url := self.settings.adapter_endpoint):
            return None
        require_named(url)
        from lorakiln.generation.remote import RemoteGenerator

        base = self.snapshot.fingerprints.base
        return self.runtime.models.get(
            "remote", (url, base), lambda: RemoteGenerator(url, self.base.folder, base)
        )

    def remote_for(self, query: Query) -> "RemoteGenerator | None":
        """Returns `remote`, unless the query's rule merges adapters."""
        return self.remote if runs_alone(query.rule, query.k) else None

    def token_ends(self, text: str) -> list[int]:
        """Returns where in the text each of the base model's tokens ends."""
        return (self.remote or self.generator).token_ends(text)

    def warm_generator(self, query: Query) -> None:
        """Gets ready whatever would decode the query, so that no question waits for that."""
        if remote := self.remote_for(query):
            remote.client.is_up()
        else:
            self.generator.generate([GenerationRequest("Ready?")], 1)

    def _reopened(self, snapshot: Snapshot, tombstones: list[Tombstone]) -> Self:
        view = copy.copy(self)
        own_generator = vars(view).pop("generator", None)
        vars(view).pop("remote", None)
        if tombstones != self.tombstones:  # what was erased leaves memory too
            self._tables.clear()
            view._tables = table_cache(self.store, self.runtime.store_timeout)
            for generator in filter(None, (own_generator, self.runtime.models.peek("generator"))):
                generator.adapters.clear()
        view._open(snapshot)
        view.tombstones = tombstones
        return view

    def _holds(self, tombstones: list[Tombstone]) -> bool:
        erased = Erasure(erased_hashes(tombstones))
        corrections = self.store.corrections.read(self.snapshot.corrections)
        rows = self.catalog.rows()
        return erased.covers_any_correction(corrections) or erased.covers_any_row(rows)

    def _open(self, snapshot: Snapshot) -> None:
        self.snapshot, self.tombstones, self.erased_since = snapshot, snapshot.tombstones, []
        self.settings = resolve_ask(snapshot.recipe, self._overrides)
        self.pass_rate = PassRate()
        self._scoped, self._scoping = LRUCache[Filter, Self](SCOPES_KEPT), threading.Lock()
        self.catalog = Catalog(self.store, snapshot, self._tables)
        self.retriever = Retriever(self.store, snapshot, self.catalog, self.settings, self.runtime)
        given = self.catalog, self.retriever, self.settings, self.runtime
        self.matcher = QuestionMatcher(self.store, snapshot, *given)


def find_base(snapshot: Snapshot, copy: Location | None = None) -> ModelFiles:
    base = snapshot.recipe.base
    if copy is not None and os.fspath(copy) != base.model:
        base = Model(model=os.fspath(copy))
    return find_exactly(base, snapshot.fingerprints.base, "base model")
