"""One snapshot of a store, opened for questions. Each model loads when it is first needed."""

import copy
import os
from functools import cached_property
from typing import TYPE_CHECKING, Self, get_args

from lorakiln.models.hub import ModelFiles, find_exactly
from lorakiln.objects.locate import Location
from lorakiln.schemas.asking import require_choice
from lorakiln.schemas.config import Model, Precision
from lorakiln.schemas.errors import LorakilnError
from lorakiln.schemas.settings import Layers, asking, merged
from lorakiln.schemas.snapshot import Snapshot
from lorakiln.serving.catalog import Catalog, table_cache
from lorakiln.serving.retriever import Retriever
from lorakiln.serving.workbench import Workbench
from lorakiln.store.store import Store

if TYPE_CHECKING:
    from lorakiln.serving.answerer import Answerer


class Reader:
    """Threads may share it, since its snapshot never changes."""

    def __init__(
        self,
        store: Location,
        base_model: Location | None = None,
        precision: Precision = "auto",
        snapshot: int | None = None,
        config: Layers = None,
        bench: Workbench | None = None,
    ) -> None:
        require_choice("precision", precision, get_args(Precision))
        self.store, self.bench = Store(store), bench or Workbench()
        self._precision, self._overrides = precision, merged(config)
        self._tables = table_cache(self.store, self.bench.patience)
        latest = self.store.current()
        self._open(self.store.snapshots.earlier(latest, snapshot) if snapshot else latest)
        self._copy = None if base_model is None else find_base(self.snapshot, base_model)

    def following(self) -> Self | None:
        """A reader of the latest snapshot that shares this one's models, unless this is one."""
        before, latest = self.snapshot, self.store.current()
        if latest.commit_id == before.commit_id:
            return None
        if self._copy and latest.fingerprints.base != before.fingerprints.base:
            find_base(latest, self._copy.folder)
        reader = copy.copy(self)
        vars(reader).pop("answerer", None)
        if latest.tombstones != before.tombstones:  # what was erased leaves memory too
            reader._tables = table_cache(self.store, self.bench.patience)
            if answerer := self.bench.held("answerer"):
                answerer.adapters.clear()
        reader._open(latest)
        return reader

    def is_outdated(self) -> bool:
        """False if the store can't say."""
        try:
            return self.store.current().commit_id != self.snapshot.commit_id
        except LorakilnError:
            return False

    @property
    def base(self) -> ModelFiles:
        return self._copy or find_base(self.snapshot)

    @cached_property
    def answerer(self) -> "Answerer":
        snapshot = self.snapshot

        def load() -> "Answerer":
            folder = self.base.folder
            # Imported late: a mistyped store or argument shouldn't wait for torch to be told so.
            from lorakiln.serving.answerer import Answerer

            return Answerer(self.store, folder, snapshot.warmup, self._precision, self.bench)

        return self.bench.kept("answerer", (snapshot.fingerprints.base, snapshot.warmup), load)

    def _open(self, snapshot: Snapshot) -> None:
        self.snapshot = snapshot
        self.settings = asking(snapshot.recipe, self._overrides)
        self.catalog = Catalog(self.store, snapshot, self._tables)
        self.retriever = Retriever(self.store, snapshot, self.catalog, self.settings, self.bench)


def find_base(snapshot: Snapshot, copy: Location | None = None) -> ModelFiles:
    base = snapshot.recipe.base
    if copy is not None and os.fspath(copy) != base.model:
        base = Model(model=os.fspath(copy))
    return find_exactly(base, snapshot.fingerprints.base, "base model")
