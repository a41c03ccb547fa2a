"""What gc and erase share: finding the files that no snapshot needs, and deleting them safely."""

import re
from collections.abc import Iterable, Sequence

from lorakiln.objects.base import Entry
from lorakiln.schemas.errors import DamagedError
from lorakiln.schemas.snapshot import Snapshot
from lorakiln.store.artefacts import adapter_name, augmentation_name
from lorakiln.store.lease import Lease
from lorakiln.store.parallel import in_parallel
from lorakiln.store.store import Store

_FOLDERS = "adapters|augmentations|passages|manifests|embeddings|keywords|index|revisions|warmups"
_KEYED = re.compile(rf"(?:{_FOLDERS})/(?:\w\w/)?[0-9a-f]{{32}}[./].*")
_TEMPORARY = re.compile(rf"(?:(?:{_FOLDERS}|snapshots|runs)/.*)\.[0-9a-f]{{32}}\.tmp")


def named_by(store: Store, snapshots: Iterable[Snapshot], strict: bool = False) -> set[str]:
    """An unbaked passage names the files that it will have, which a bake may have made already.

    Unless `strict`, a damaged manifest names nothing.
    """
    names, manifests = set(), set()
    for snapshot in snapshots:
        names |= {file.uri for file in snapshot.files()}
        manifests |= {part.manifest for part in snapshot.parts}
    for manifest in manifests:
        try:
            for row in store.parts.manifest(manifest):
                names |= {adapter_name(row.adapter_key), augmentation_name(row.augmentation_key)}
        except DamagedError:
            if strict:
                raise
    return names


def is_temporary(name: str) -> bool:
    return bool(_TEMPORARY.fullmatch(name))


class Sweep:
    """For the holder of the lease. It never touches a record, or a file that isn't lorakiln's."""

    def __init__(self, store: Store, kept: Sequence[Snapshot]) -> None:
        """The last of the `kept` is the latest."""
        self._store = store
        needed = named_by(store, kept[-1:], strict=True) | named_by(store, kept[:-1])
        if warmup := store.warmups.latest():
            needed |= {warmup.file.uri, warmup.examples.uri}
        self.unneeded = [
            entry
            for entry in store.files.entries("")
            if entry.name not in needed
            and (_KEYED.fullmatch(entry.name) or is_temporary(entry.name))
        ]
        self._notes = store.garbage.read()
        self.condemned = {name for note in self._notes.values() for name in note}
        """By a sweep that was interrupted."""

    def carry_out(self, lease: Lease, record: Snapshot | None, doomed: Sequence[Entry]) -> None:
        """Commits before it deletes, so that a bake that counts on these files loses its commit."""

        def delete(entry: Entry) -> None:
            lease.require()
            self._store.files.delete(entry.name)

        notes = list(self._notes)
        if doomed:
            notes.append(self._store.garbage.leave([entry.name for entry in doomed]))
        if record:
            self._store.snapshots.commit(record)
        list(in_parallel(delete, doomed))
        self._store.garbage.clear(notes)
