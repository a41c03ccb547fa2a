"""One snapshot of a store, opened for questions. Each model loads when it is first needed."""

import copy
import os
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Self, get_args

from lorakiln.models.compute import Runtime
from lorakiln.models.hub import ModelFiles, find_exactly
from lorakiln.objects.locate import Location
from lorakiln.retrieval.catalog import Catalog, table_cache
from lorakiln.retrieval.filtering import Filter
from lorakiln.retrieval.conversation.followups import background
from lorakiln.retrieval.gate import Gate
from lorakiln.retrieval.retriever import Retriever
from lorakiln.schemas.asking import Message, require_choice
from lorakiln.schemas.config import Model, Precision
from lorakiln.schemas.errors import LorakilnError
from lorakiln.schemas.settings import Layers, merged, resolve_ask
from lorakiln.schemas.snapshot import Snapshot
from lorakiln.serving.modes import Query
from lorakiln.serving.reading.models import ReaderModels, load_reader
from lorakiln.store.store import Store

if TYPE_CHECKING:
    from lorakiln.generation.generator import Generator


class SnapshotView:
    """Holds one snapshot's catalog, retriever and generator. Threads may share it."""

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
        if latest.commit_id == before.commit_id:
            return None
        if self._copy and latest.fingerprints.base != before.fingerprints.base:
            find_base(latest, self._copy.folder)
        view = copy.copy(self)
        vars(view).pop("generator", None)
        if latest.tombstones != before.tombstones:  # what was erased leaves memory too
            view._tables = table_cache(self.store, self.runtime.store_timeout)
            if generator := self.runtime.models.peek("generator"):
                generator.adapters.clear()
        view._open(latest)
        return view

    def is_outdated(self) -> bool:
        """Returns whether the store has a newer snapshot, and False if it can't say."""
        try:
            return self.store.current().commit_id != self.snapshot.commit_id
        except LorakilnError:
            return False

    def retrieve(
        self,
        question: str,
        k: int,
        filter: Filter | None = None,
        history: Sequence[Message] = (),
        judged: bool = True,
    ) -> Query:
        """Finds the question's passages, and its correction if it has one."""
        filter = filter or Filter()
        found = self.retriever.find(question, k, filter, background(question, history), judged)
        correction = self.gate.find(question, filter, found.hits)
        return Query(question, found.hits, found.relevance, history, None, filter, correction)

    @property
    def has_reader(self) -> bool:
        reader = self.settings.reader and load_reader(self.settings, self.runtime)
        return isinstance(reader, ReaderModels)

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

            return Generator(self.store, folder, snapshot.warmup, self._precision, self.runtime)

        identity = (snapshot.fingerprints.base, snapshot.warmup)
        return self.runtime.models.get("generator", identity, load)

    def _open(self, snapshot: Snapshot) -> None:
        self.snapshot = snapshot
        self.settings = resolve_ask(snapshot.recipe, self._overrides)
        self.catalog = Catalog(self.store, snapshot, self._tables)
        self.retriever = Retriever(self.store, snapshot, self.catalog, self.settings, self.runtime)
        given = self.catalog, self.retriever, self.settings, self.runtime
        self.gate = Gate(self.store, snapshot, *given)


def find_base(snapshot: Snapshot, copy: Location | None = None) -> ModelFiles:
    base = snapshot.recipe.base
    if copy is not None and os.fspath(copy) != base.model:
        base = Model(model=os.fspath(copy))
    return find_exactly(base, snapshot.fingerprints.base, "base model")
