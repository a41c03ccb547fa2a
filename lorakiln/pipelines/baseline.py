"""Opens the snapshot that a bake starts from, without the files that `verify` found damaged."""

import logging
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cached_property, lru_cache

from lorakiln.corpus.known import Known
from lorakiln.corpus.scratch import batches
from lorakiln.corpus.selection import Selection
from lorakiln.corpus.sources import full_name
from lorakiln.objects.locate import Location
from lorakiln.pipelines.rows import RowTable
from lorakiln.schemas.config import Recipe
from lorakiln.schemas.errors import DamagedError
from lorakiln.schemas.keys import digest
from lorakiln.schemas.records import File, ManifestRow, Passage
from lorakiln.schemas.snapshot import Part, Snapshot, part_and_row, part_number
from lorakiln.store.parallel import MAX_THREADS, in_parallel
from lorakiln.store.sources import UNKNOWN, SourceMap, short_hash
from lorakiln.store.store import Store
from lorakiln.store.tombstones import merged

log = logging.getLogger(__name__)


class Baseline:
    def __init__(self, store: Store) -> None:
        self.store = store
        self.snapshot = store.snapshots.latest()
        self.parts = self.snapshot.parts if self.snapshot else []
        recorded = self.snapshot.tombstones if self.snapshot else []
        self.tombstones = merged(recorded + store.snapshots.tombstones.read())
        notes = store.damage.read()
        self.notes = list(notes)
        self._damage = [damage for note in notes.values() for damage in note]
        self.damaged = {damage.uri for damage in self._damage}
        self.opened: set[int] = set()
        self.documents = RowTable()
        """Has the documents of the parts that were opened."""
        self._read_passages = lru_cache(64)(store.parts.passages)

    @cached_property
    def files(self) -> dict[str, File]:
        files = self.snapshot.files() if self.snapshot else []
        return {file.uri: file for file in files if file.uri not in self.damaged}

    @cached_property
    def history(self) -> list[Snapshot]:
        """Has the snapshots that can be opened, the oldest first."""
        with suppress(DamagedError):
            return self.store.snapshots.history(self.snapshot) if self.snapshot else []
        return []

    def open(self, numbers: Iterable[int]) -> None:
        """Reads those parts' manifests into `documents`."""
        if not (new := set(numbers) - self.opened):  # as it mostly is, when asked row by row
            return
        self.opened |= new
        sound = [number for number in sorted(new) if self.parts[number].manifest.uri in self.files]
        for number, rows in self._manifests(sound):
            self.documents.add(number, rows)

    def first_rows(self) -> Iterator[ManifestRow]:
        """Yields the first row of every document, and opens no part."""
        yield from self.documents.first_rows()
        for _, rows in self._manifests(n for n in range(len(self.parts)) if n not in self.opened):
            yield from (row for row in rows if row.position == 0)

    def _manifests(self, numbers: Iterable[int]) -> Iterator[tuple[int, list[ManifestRow]]]:
        for few in batches(numbers, MAX_THREADS):
            files = (self.parts[number].manifest for number in few)
            yield from zip(few, in_parallel(self.store.parts.manifest, files), strict=True)

    def passages(self, documents: Iterable[str]) -> dict[str, list[Passage]]:
        """Returns the passages of each document, or none for one whose table is damaged."""
        found = {document: list[Passage]() for document in documents}
        for file in {self.part(row).passages for row in self.documents.having("document", found)}:
            for passage in self._read_passages(file) if file.uri in self.files else ():
                if passage.document in found:
                    found[passage.document].append(passage)
        return found

    def known(self, recipe: Recipe) -> Known:
        def row(document: str) -> ManifestRow | None:
            if len(self.opened) < len(self.parts):
                self.open([part_number(document, len(self.parts))])
            return next(self.documents.having("document", [document]), None)

        def rows() -> Iterable[ManifestRow]:
            self.open(range(len(self.parts)))
            return self.documents.first_rows()

        def may_have_qualified() -> bool:
            return len(self.opened) < len(self.parts) or self.documents.has_qualified()

        tombstones = {each.id: each.versions for each in self.tombstones}
        seals = () if self.damaged else self.sources.tables.values()
        settings = digest(recipe.source.model_dump(), recipe.chunking.model_dump(), tombstones)
        return Known(
            row,
            rows,
            lambda id: self.passages([id])[id],
            tombstones,
            seals,
            settings,
            may_have_qualified,
        )

    @cached_property
    def sources(self) -> SourceMap:
        return self.store.sources.read()

    def was_baked_from(self, locations: Iterable[Location]) -> bool:
        return {short_hash(full_name(each)) for each in locations} == set(self.sources.given)

    def selection(
        self, changed: list[str] | None, recipe: Recipe, locations: list[Location]
    ) -> Selection | None:
        """Returns the changed documents as a selection, or None if all must be read."""
        if changed is None or self.snapshot is None:
            return None
        if recipe.source.pairs:
            log.info("reading all documents, because any of them may have gained or lost a pair")
            return None
        before = self.snapshot.recipe
        reading = recipe.source.model_copy(update={"never_bake": before.source.never_bake})
        if self.damaged:
            why = "the store needs a repair"
        elif (recipe.chunking, reading) != (before.chunking, before.source):
            why = "the settings have changed"
        elif self.sources.rest == UNKNOWN:
            why = "the store has no record of their sources yet"
        elif len(set(map(full_name, locations))) < len(self.sources.given):
            why = "a source is left out"
        else:
            stale = [each.file for each in self.store.runs.stale()]
            return Selection(changed, self.known(recipe), stale)
        log.warning("reading all documents, because %s", why)
        return None

    def part(self, row: ManifestRow) -> Part:
        return self.parts[part_and_row(row.vector_id)[0]]

    def still_damaged(self) -> set[str]:
        """Returns the damaged files that nobody has replaced since."""
        found = in_parallel(self.store.files.find, [damage.uri for damage in self._damage])
        pairs = zip(self._damage, found, strict=True)
        return {damage.uri for damage, file in pairs if file and file.checksum == damage.checksum}
