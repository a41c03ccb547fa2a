"""Lists every version of every document that a store holds, committed or not."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache
from itertools import groupby

from lorakiln.schemas.errors import DamagedError
from lorakiln.schemas.keys import digest
from lorakiln.schemas.records import File, Passage
from lorakiln.schemas.snapshot import Snapshot, passages_version
from lorakiln.store.store import Store


@dataclass(eq=False, slots=True)
class StoredVersion:
    """Describes one text that an id has had, and where the store holds it."""

    document: str
    key: str
    """Hashes its passages."""
    hashes: set[str] = field(default_factory=set)
    """Has its `document_hash`, if it was committed."""
    snapshots: set[int] = field(default_factory=set)
    tables: set[str] = field(default_factory=set)

    @property
    def mark(self) -> str:
        return digest(self.document, self.key)


class Versions:
    """Finds the versions in the snapshots' manifests, and in every table of passages."""

    def __init__(self, store: Store, history: list[Snapshot]) -> None:
        self._store = store
        self._all: dict[tuple[str, str], StoredVersion] = {}
        self.latest = history[-1].number if history else 0
        self.snapshots: dict[int, Snapshot] = {}
        """Leaves out an older snapshot that is damaged, so that its own files count as unneeded."""
        self.in_manifest = cache(self._read_manifest)
        self.corrections = cache(store.corrections.read)
        for snapshot in history:
            try:
                self.corrections(snapshot.corrections)
                held = [v for part in snapshot.parts for v in self.in_manifest(part.manifest)]
            except DamagedError:
                if snapshot.number == self.latest:
                    raise
                continue
            self.snapshots[snapshot.number] = snapshot
            for version in held:
                version.snapshots.add(snapshot.number)
        self.damaged: set[str] = set()
        """Names the tables of passages that can't be read."""
        self._tables = [name for name in store.files.names("passages") if name.endswith(".parquet")]
        for name in self._tables:
            for version, _ in self.in_table(name):
                version.tables.add(name)

    def __iter__(self) -> Iterator[StoredVersion]:
        return iter(self._all.values())

    def texts(self) -> Iterator[tuple[StoredVersion, list[Passage]]]:
        """Yields each version once, with its passages. It holds only one table in memory."""
        seen = set()
        for name in self._tables:
            for version, passages in self.in_table(name):
                if version not in seen:
                    seen.add(version)
                    yield version, passages

    def in_table(self, name: str) -> Iterator[tuple[StoredVersion, list[Passage]]]:
        try:
            table = self._store.parts.passages(name)
        except DamagedError:
            self.damaged.add(name)
            return
        for document, rows in groupby(table, lambda passage: passage.document):
            passages = list(rows)
            yield self._version(document, passages_version(p.key for p in passages)), passages

    def _read_manifest(self, manifest: File) -> list[StoredVersion]:
        found = []
        for document, group in groupby(self._store.parts.manifest(manifest), lambda r: r.document):
            rows = list(group)
            found.append(self._version(document, passages_version(r.text_key for r in rows)))
            found[-1].hashes.add(rows[0].document_hash)
        return found

    def _version(self, document: str, key: str) -> StoredVersion:
        return self._all.setdefault((document, key), StoredVersion(document, key))
