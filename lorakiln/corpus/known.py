"""Tells a scan what the store holds, so that documents keep their ids."""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field

from lorakiln.schemas.records import ManifestRow, Passage
from lorakiln.schemas.snapshot import tombstone_id


@dataclass(frozen=True)
class Known:
    """Looks up stored and erased documents. With its defaults it finds none."""

    row: Callable[[str], ManifestRow | None] = lambda _: None
    """Returns a document's first row, reading only its part."""
    rows: Callable[[], Iterable[ManifestRow]] = tuple
    """Returns the first row of every document."""
    passages: Callable[[str], Iterable[Passage]] = lambda _: ()
    tombstones: Mapping[str, Collection[str]] = field(default_factory=dict)
    seals: Collection[str] = ()
    """Has the seal of each Delta or Iceberg table that a bake has read whole."""
    settings: str = ""
    """Hashes all else on which it depends what the store gets from such a table."""
    may_have_qualified: Callable[[], bool] = lambda: True
    """Is False if no stored id is a qualified one, which spares a look for each claim."""

    def origin(self, document: str) -> str | None:
        return row.origin if (row := self.row(document)) else None

    def erased_versions(self, document: str) -> Collection[str] | None:
        """Returns the hashes that an erased document had, or None if it was not erased."""
        return self.tombstones.get(tombstone_id(document)) if self.tombstones else None
