"""A store's snapshot, opened for questions. Each model loads when it is first needed."""

import os
from functools import cached_property
from typing import TYPE_CHECKING, get_args

from lorakiln.models.hub import ModelFiles, find_exactly
from lorakiln.objects.locate import Location
from lorakiln.schemas.config import Model, Precision
from lorakiln.schemas.snapshot import Snapshot
from lorakiln.serving.catalog import Catalog
from lorakiln.serving.jobs import require_choice
from lorakiln.serving.retriever import Retriever
from lorakiln.store.store import Store

if TYPE_CHECKING:
    from lorakiln.serving.answerer import Answerer


class Reader:
    """For one thread at a time."""

    def __init__(
        self,
        store: Location,
        base_model: Location | None = None,
        precision: Precision = "auto",
        snapshot: int | None = None,
    ) -> None:
        require_choice("precision", precision, get_args(Precision))
        self.store = Store(store)
        self.snapshot = self.store.current()
        if snapshot:
            self.snapshot = self.store.snapshots.earlier(self.snapshot, snapshot)
        self.catalog = Catalog(self.store, self.snapshot)
        self._copy = None if base_model is None else find_base(self.snapshot, base_model)
        self._precision = precision

    def move_on(self) -> bool:
        """Takes the store's latest snapshot. False if that is the one that it had."""
        before, latest = self.snapshot, self.store.current()
        if latest.number == before.number:
            return False
        if self._copy and latest.fingerprints.base != before.fingerprints.base:
            find_base(latest, self._copy.folder)
        self.snapshot, self.catalog = latest, Catalog(self.store, latest)
        vars(self).pop("retriever", None)
        if (latest.fingerprints.base, latest.warmup) != (before.fingerprints.base, before.warmup):
            vars(self).pop("answerer", None)
        return True

    @cached_property
    def retriever(self) -> Retriever:
        return Retriever(self.store, self.snapshot, self.catalog)

    @cached_property
    def answerer(self) -> "Answerer":
        folder = (self._copy or find_base(self.snapshot)).folder
        # Imported late: a mistyped store or argument shouldn't wait for torch to be told so.
        from lorakiln.serving.answerer import Answerer

        return Answerer(self.store, self.snapshot, folder, self._precision)


def find_base(snapshot: Snapshot, copy: Location | None = None) -> ModelFiles:
    base = snapshot.recipe.base
    if copy is not None and os.fspath(copy) != base.model:
        base = Model(model=os.fspath(copy))
    return find_exactly(base, snapshot.fingerprints.base, "base model")
