"""Checks every file of the latest snapshot, and leaves a list of the damage for the next bake."""

import logging
from collections.abc import Callable, Iterable
from typing import TypeVar

from lorakiln.objects.locate import Location
from lorakiln.schemas.errors import DamagedError, StoreError, UnavailableError
from lorakiln.schemas.keys import Keys
from lorakiln.schemas.records import Damage, File, ManifestRow
from lorakiln.schemas.results import VerifyReport
from lorakiln.schemas.snapshot import Part, Snapshot, vector_id
from lorakiln.store.artefacts import augmentation_name
from lorakiln.store.files import REMEDY
from lorakiln.store.index import check_index
from lorakiln.store.parallel import in_parallel
from lorakiln.store.store import Store

log = logging.getLogger(__name__)

Content = TypeVar("Content")


def verify(store: Location) -> VerifyReport:
    """Checks every file of the latest snapshot, and reports any damage without raising.

    It takes no lease, and writes nothing to an undamaged store.
    """
    target = Store(store)
    while True:
        try:
            snapshot = target.current()
        except DamagedError as error:
            return VerifyReport(target.snapshots.highest(), 1, [str(error)])
        audit = _Audit(target, snapshot)
        audit.run()
        # Beside a gc or an erase, a file may be missing because nothing needs it any more.
        if not audit.damage or target.snapshots.highest() == snapshot.number:
            break
    damage = sorted(audit.damage.values(), key=lambda each: each.uri)
    try:
        if damage:
            target.damage.put(damage)
    except (StoreError, UnavailableError) as error:
        log.warning("%s, so no bake will know of the damage; verify as a writer", error)
    return VerifyReport(snapshot.number, len(audit.checked), [each.problem for each in damage])


class _Audit:
    """Reads the files of a snapshot, and notes the damage by the files' names."""

    def __init__(self, store: Store, snapshot: Snapshot) -> None:
        self._store, self._snapshot = store, snapshot
        self.checked: set[str] = set()
        self.damage: dict[str, Damage] = {}

    def run(self) -> None:
        store, snapshot = self._store, self._snapshot
        for number, part in enumerate(snapshot.parts):
            rows = self._check_tables(number, part)
            self._check_bytes(row.adapter.file for row in rows if row.adapter)
            augmented = (row for row in rows if row.adapter or row.imported)
            list(in_parallel(self._check_augmentation, augmented))
        embeddings = [part.embeddings for part in snapshot.parts]
        if snapshot.index and not any(file.uri in self.damage for file in embeddings):
            self._read(snapshot.index, lambda index: check_index(store, index, embeddings))
        if snapshot.corrections:
            corrections = self._read(snapshot.corrections, store.corrections.read) or []
            self._check_bytes(each.adapter for each in corrections if each.adapter)
        self._check_bytes(snapshot.files())

    def _check_tables(self, number: int, part: Part) -> list[ManifestRow]:
        """Checks a part's three tables against each other, and returns the manifest's rows."""
        parts, keys = self._store.parts, Keys(self._snapshot.recipe, self._snapshot.fingerprints)
        rows = self._read(part.manifest, parts.manifest)
        passages = self._read(part.passages, parts.passages)
        embedded = self._read(part.embeddings, parts.embeddings)
        if rows is None:
            return []
        if [row.vector_id for row in rows] != [vector_id(number, n) for n in range(len(rows))]:
            self._mismatch(part.manifest.uri, "its rows are out of place")
        listed = [(row.document, row.position, row.text_key) for row in rows]
        if passages is not None and listed != [(p.document, p.position, p.key) for p in passages]:
            self._mismatch(part.passages.uri, "its passages aren't those of its manifest")
        if embedded and embedded[0] != [keys.embedding(row.text_key) for row in rows]:
            self._mismatch(part.embeddings.uri, "its vectors aren't those of its manifest")
        return rows

    def _check_bytes(self, files: Iterable[File]) -> None:
        unchecked = {file for file in files if file.uri not in self.checked}
        list(in_parallel(lambda file: bool(self._read(file, self._store.files.read)), unchecked))

    def _check_augmentation(self, row: ManifestRow) -> None:
        self.checked.add(name := augmentation_name(row.augmentation_key))
        try:
            if self._store.augmentations.read(row.augmentation_key).text_key != row.text_key:
                self._mismatch(name, "it is about another passage")
        except DamagedError as error:
            self._note(name, error)

    def _read(self, file: File, read: Callable[[File], Content]) -> Content | None:
        self.checked.add(file.uri)
        try:
            return read(file)
        except DamagedError as error:
            self._note(file.uri, error)
            return None

    def _mismatch(self, name: str, cause: str) -> None:
        self._note(name, self._store.files.damaged(name, cause))

    def _note(self, name: str, error: DamagedError) -> None:
        found = self._store.files.find(name)
        problem = str(error).removesuffix(REMEDY)
        self.damage[name] = Damage(name, problem, found.checksum if found else None)
