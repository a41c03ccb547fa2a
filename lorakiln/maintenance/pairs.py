"""Lists a store's training pairs, in the form that `bake --augmentations` reads."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass

from lorakiln.objects.locate import Location
from lorakiln.retrieval.catalog import Catalog
from lorakiln.schemas.records import ManifestRow
from lorakiln.store.parallel import in_parallel
from lorakiln.store.store import Store

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class PairRow:
    document: str
    position: int
    question: str
    answer: str
    held_out: bool
    """Says that it is a probe. A bake ignores this, and chooses probes from all the rows."""
    text_key: str


def list_pairs(location: Location, document: str | None = None) -> Iterator[PairRow]:
    """Yields the pairs and probes of the latest snapshot, or of one document in it."""
    store = Store(location)
    catalog = Catalog(store, store.current())

    def read(row: ManifestRow) -> list[PairRow]:
        if not (row.adapter or row.imported or store.augmentations.has(row.augmentation_key)):
            return []
        made = store.augmentations.read(row.augmentation_key)
        return [
            PairRow(row.document, row.position, p.question, p.answer, held_out, row.text_key)
            for held_out, pairs in ((False, made.pairs), (True, made.probes))
            for p in pairs
        ]

    without = 0
    for rows in in_parallel(
        read, catalog.rows() if document is None else catalog.document(document)
    ):
        yield from rows
        if not rows:
            without += 1
    if without:
        log.warning("passages that have no pairs: %d", without)
