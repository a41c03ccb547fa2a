"""Checks every file of the latest snapshot, and leaves a list of the damage for the next bake."""

import logging
from collections.abc import Callable, Iterator
from functools import partial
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
    def __init__(self, store: Store, snapshot: Snapshot) -> None:
        self._store = store
        self._snapshot = snapshot
        self._keys = Keys(snapshot.recipe, snapshot.fingerprints)
        self.checked: set[str] = set()
        self.damage: dict[str, Damage] = {}

    def run(self) -> None:
        snapshot, files = self._snapshot, self._store.files
        for number, part in enumerate(snapshot.parts):
            list(in_parallel(lambda check: check(), self._check_part(number, part)))
        embeddings = [part.embeddings for part in snapshot.parts]
        if snapshot.index and not any(file.uri in self.damage for file in embeddings):
            self._read(snapshot.index, lambda index: check_index(self._store, index, embeddings))
        if table := snapshot.corrections:
            corrections = self._read(table, self._store.corrections.read) or []
            adapters = (each.adapter for each in corrections if each.adapter)
            list(in_parallel(lambda file: self._read(file, files.read), adapters))
        for file in (file for file in snapshot.files() if file.uri not in self.checked):
            self._read(file, files.read)

    def _check_part(self, number: int, part: Part) -> Iterator[Callable[[], object]]:
        """Checks the three tables against each other, and yields the checks of what they name."""
        parts = self._store.parts
        rows = self._read(part.manifest, parts.manifest)
        passages = self._read(part.passages, parts.passages)
        embedded = self._read(part.embeddings, parts.embeddings)
        if rows is None:
            return
        if [row.vector_id for row in rows] != [vector_id(number, n) for n in range(len(rows))]:
            self._mismatch(part.manifest, "its rows are out of place")
        listed = [(row.document, row.position, row.text_key) for row in rows]
        if passages is not None and listed != [(p.document, p.position, p.key) for p in passages]:
            self._mismatch(part.passages, "its passages aren't those of its manifest")
        if embedded and embedded[0] != [self._keys.embedding(row.text_key) for row in rows]:
            self._mismatch(part.embeddings, "its vectors aren't those of its manifest")
        for row in rows:
            if row.adapter and row.adapter.file.uri not in self.checked:
                self.checked.add(row.adapter.file.uri)
                yield partial(self._read, row.adapter.file, self._store.files.read)
            if (
                row.adapter
                and (name := augmentation_name(row.augmentation_key)) not in self.checked
            ):
                self.checked.add(name)
                yield partial(self._try, name, partial(self._check_augmentation, name, row))

    def _check_augmentation(self, name: str, row: ManifestRow) -> None:
        augmentation = self._store.augmentations.read(row.augmentation_key)
        if augmentation.text_key != row.text_key:
            raise self._store.files.damaged(name, "it is about another passage")

    def _read(self, file: File, read: Callable[[File], Content]) -> Content | None:
        return self._try(file.uri, partial(read, file))

    def _try(self, name: str, check: Callable[[], Content]) -> Content | None:
        self.checked.add(name)
        try:
            return check()
        except DamagedError as error:
            self._note(name, error)
            return None

    def _mismatch(self, file: File, cause: str) -> None:
        self._note(file.uri, self._store.files.damaged(file.uri, cause))

    def _note(self, name: str, error: DamagedError) -> None:
        found = self._store.files.find(name)
        problem = str(error).removesuffix(REMEDY)
        self.damage[name] = Damage(name, problem, found.checksum if found else None)
