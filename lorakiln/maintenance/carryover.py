"""Works out what a rollback carries over from the latest snapshot, and what it brings back."""

from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace

from lorakiln.queries.rewording import is_same
from lorakiln.schemas.errors import DamagedError
from lorakiln.schemas.records import ManifestRow, Metadata, StoredCorrection
from lorakiln.schemas.results import Relabelled
from lorakiln.schemas.snapshot import Snapshot
from lorakiln.store.store import Store


class Carryover:
    def __init__(
        self, store: Store, wanted: Snapshot, latest: Snapshot, held: list[StoredCorrection]
    ) -> None:
        """`held` has the latest snapshot's corrections."""
        self._store, self._base = store, wanted.fingerprints.warmed_up
        self._then, self._now = _documents(store, wanted, latest), _documents(store, latest, wanted)
        gone = {row.document_hash: id for id, row in self._then.items() if id not in self._now}
        self._former = {
            id: gone[row.document_hash]
            for id, row in self._now.items()
            if row.document_hash in gone and id not in self._then
        }
        """Maps each document that was renamed since to the id that it had."""
        self.earlier = held if wanted == latest else store.corrections.read(wanted.corrections)
        said, self._held = {*map(_content, self.earlier)}, {*map(_content, held)}
        self.later = [each for each in held if _content(each) not in said]

    def corrections(self) -> list[StoredCorrection]:
        """Returns the earlier ones and the later ones, which keep any place that they took."""
        later = list(map(self._fitted, self.later))
        return [
            each
            for each in self.earlier
            if _content(each) in self._held or not any(_replaces(new, each) for new in later)
        ] + later

    def returned(self, corrections: Iterable[StoredCorrection]) -> list[str]:
        return [each.id for each in corrections if _content(each) not in self._held]

    def returned_documents(self) -> list[str]:
        return sorted(self._then.keys() - self._now.keys() - {*self._former.values()})

    def relabelled(self) -> list[Relabelled]:
        pairs = ((row, self._then.get(self._former.get(id, id))) for id, row in self._now.items())
        found = (
            Relabelled(then.document, _by_name(now.metadata), _by_name(then.metadata))
            for now, then in pairs
            if then and then.metadata != now.metadata
        )
        return sorted(found, key=lambda each: each.document)

    def _fitted(self, correction: StoredCorrection) -> StoredCorrection:
        """Gives it its document's former id, and drops an adapter that won't serve."""
        adapter = None
        with suppress(DamagedError):
            if correction.adapter and correction.base == self._base:
                self._store.files.read(correction.adapter)
                adapter = correction.adapter
        document = correction.document and self._former.get(
            correction.document, correction.document
        )
        return replace(correction, document=document, adapter=adapter)


def _documents(store: Store, snapshot: Snapshot, other: Snapshot) -> dict[str, ManifestRow]:
    """Returns a row of each document, but for the parts that both have, or that are damaged."""
    rows: dict[str, ManifestRow] = {}
    for manifest in {p.manifest for p in snapshot.parts} - {p.manifest for p in other.parts}:
        with suppress(DamagedError):
            rows |= {row.document: row for row in store.parts.manifest(manifest)}
    return rows


def _content(correction: StoredCorrection) -> tuple[str, str, str]:
    return correction.id, correction.question, correction.answer


def _replaces(new: StoredCorrection, old: StoredCorrection) -> bool:
    are_apart = new.is_apart_from(old.document)
    return new.id == old.id or (not are_apart and is_same(new.question, old.question))


def _by_name(metadata: Metadata) -> dict[str, list[str]]:
    values = defaultdict(list)
    for name, value in metadata:
        values[name].append(value)
    return dict(values)
