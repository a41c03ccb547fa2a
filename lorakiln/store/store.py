"""Opens a store, which is one folder or bucket prefix. docs/store.md describes its layout."""

from lorakiln.objects.base import STORE_MARKER
from lorakiln.objects.locate import Location, locate
from lorakiln.schemas.errors import StoreError
from lorakiln.schemas.records import Damage, SeenRows
from lorakiln.schemas.snapshot import KnownLog, Snapshot, Tombstone
from lorakiln.store.artefacts import Adapters, Augmentations, Corrections, Encoders
from lorakiln.store.checkpoints import Checkpoints
from lorakiln.store.files import Files
from lorakiln.store.notes import Notes
from lorakiln.store.parts import Parts
from lorakiln.store.runs import Runs
from lorakiln.store.snapshots import Snapshots
from lorakiln.store.sources import Sources
from lorakiln.store.warmups import Warmups


class Store:
    """Gives access to each kind of file in a store. Opening one reads and writes nothing."""

    def __init__(self, location: Location) -> None:
        objects = locate(location, "STORE")
        self.uri = objects.uri
        self.files = Files(objects)
        self.snapshots = Snapshots(self.files)
        self.parts = Parts(self.files)
        self.augmentations = Augmentations(self.files)
        self.adapters = Adapters(self.files)
        self.warmups = Warmups(self.files)
        self.corrections = Corrections(self.files)
        self.encoders = Encoders(self.files)
        self.runs = Runs(self.files)
        self.sources = Sources(self.files)
        self.damage = Notes(self.files, "damage", Damage)
        self.garbage = Notes(self.files, "garbage", str)
        self.logs = Notes(self.files, "logs", KnownLog)
        self.seen_rows = Notes(self.files, "imports", SeenRows)

    def checkpoints(self, adapter_key: str) -> Checkpoints:
        return Checkpoints(self.files, f"checkpoints/{adapter_key}")

    def mark(self) -> None:
        """Writes the store's marker. It comes first, so that no store is taken for a source."""
        if not self.files.exists(STORE_MARKER):
            self.files.create(STORE_MARKER, b"This folder is a lorakiln store.\n")

    def current(self, past_damage: bool = False) -> Snapshot:
        snapshot = self.snapshots.latest(past_damage)
        if snapshot is None:
            raise StoreError(f"{self.uri} holds no snapshot; check the path, or bake into it first")
        return snapshot

    def tombstones(self) -> list[Tombstone]:
        """Returns the best knowledge of what is erased, even if records are damaged or too new.

        It writes nothing, and raises only if the store can't be reached or read.
        """
        return self.snapshots.erased()
