"""Finds what erases made of the snapshots, where the record that said so is damaged or gone."""

from contextlib import suppress
from functools import cache

from lorakiln.schemas.errors import DamagedError
from lorakiln.schemas.records import File, StoredCorrection
from lorakiln.schemas.snapshot import Snapshot, erased_hashes
from lorakiln.store.erasure import Erasure
from lorakiln.store.store import Store
from lorakiln.store.tombstones import Gap


class Recovery:
    """Holds the revised snapshots that still open, from any list of revisions in the store."""

    def __init__(self, store: Store, latest: Snapshot) -> None:
        """Starts from `latest`, the newest snapshot whose record can be read."""
        self._store, self._latest = store, latest
        self.tombstones = store.tombstones()
        self._erased = Erasure(erased_hashes(self.tombstones))
        self._exists, self._holds_erased = cache(store.files.exists), cache(self._read_holds_erased)
        self._corrections = cache(store.corrections.read)
        self.revised: dict[int, Snapshot] = {}
        self.is_changed = False
        """Says whether `revised` differs from what the latest snapshot says."""
        self.gaps: list[Gap] = []
        try:
            self.revised = store.snapshots.revised(latest)
        except DamagedError:
            self.is_changed = True
        # A tombstone can be lost with its record only if the store has no list of them.
        may_be_lost = self.tombstones == latest.tombstones and not self.is_changed
        replaced = self._take_substitutes()
        if replaced and may_be_lost and not store.snapshots.tombstones.read():
            self.gaps = _gaps(*replaced)

    def snapshot(self, number: int) -> Snapshot:
        return self._store.snapshots.earlier(self._latest, number, self.revised)

    def opens(self, snapshot: Snapshot) -> bool:
        """Says whether the snapshot has nothing that an erase deleted, or was about to."""
        files = [part.passages for part in snapshot.parts]
        files += filter(None, [snapshot.corrections, snapshot.query_encoder, snapshot.retrofit])
        return all(self._exists(file.uri) for file in files) and not self.holds_erased(snapshot)

    def holds_erased(self, snapshot: Snapshot) -> bool:
        with suppress(DamagedError):
            if self._since(snapshot).covers_any_correction(self._corrections(snapshot.corrections)):
                return True
        return bool(self.tombstones) and any(self._holds_erased(p.manifest) for p in snapshot.parts)

    def held(self) -> list[StoredCorrection]:
        """Returns the newest corrections that can be read, without any that were erased since."""
        for number in range(self._latest.number, self._latest.oldest - 1, -1):
            with suppress(DamagedError):
                erased = self._since(snapshot := self.snapshot(number))
                every = self._corrections(snapshot.corrections)
                return [each for each in every if not erased.covers_any_correction([each])]
        return []

    def _since(self, snapshot: Snapshot) -> Erasure:
        """Returns the later erases. Only those count, as a correction can be made anew."""
        return Erasure(erased_hashes(t for t in self.tombstones if t not in snapshot.tombstones))

    def _take_substitutes(self) -> tuple[Snapshot, Snapshot] | None:
        """Revises the snapshots that no longer open, and returns the newest, before and after."""
        last = None
        for each in sorted(self._substitutes(), key=lambda snapshot: snapshot.number):
            with suppress(DamagedError):
                if not self.opens(old := self.snapshot(each.number)) and self.opens(each):
                    same = {name: getattr(old, name) for name in ("operation", "created")}
                    self.revised[each.number] = each.model_copy(update=same)
                    self.is_changed, last = True, (old, each)
        return last

    def _substitutes(self) -> list[Snapshot]:
        latest, snapshots, found = self._latest, self._store.snapshots, []
        for name in self._store.files.names("revisions"):
            if name.endswith(".json") and not (latest.revisions and name == latest.revisions.uri):
                with suppress(DamagedError):
                    found += snapshots.revisions(name)
        if self.is_changed:  # an erase's own snapshot is the one before it, revised
            erases = (s for s in snapshots.history(latest, {}) if s.operation == "erase")
            found += (s.model_copy(update={"number": s.number - 1}) for s in erases)
        return [each for each in found if latest.oldest <= each.number <= latest.number]

    def _read_holds_erased(self, manifest: File) -> bool:
        with suppress(DamagedError):
            return self._erased.covers_any_row(self._store.parts.manifest(manifest))
        return False


def _gaps(before: Snapshot, after: Snapshot) -> list[Gap]:
    pairs = zip(before.parts, after.parts, strict=False)
    return [
        Gap(old.passages.uri, new.manifest) for old, new in pairs if old.passages != new.passages
    ]
