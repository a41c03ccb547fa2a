"""Lists a snapshot's adapters by their names, and makes each one's PEFT files."""

from lorakiln.models.merging import compose
from lorakiln.models.peft_files import peft_files
from lorakiln.schemas.records import File
from lorakiln.schemas.snapshot import Snapshot
from lorakiln.store.parallel import in_parallel
from lorakiln.store.store import Store


class NamedAdapters:
    """Holds the adapters of a snapshot's passages and corrections."""

    _by_manifest: dict[File, set[File]]

    def __init__(
        self, store: Store, snapshot: Snapshot, before: "NamedAdapters | None" = None
    ) -> None:
        """Reads only the manifests that `before` didn't."""
        self._store, self.snapshot = store, snapshot
        known = before._by_manifest if before else {}

        def listed(manifest: File) -> set[File]:
            if manifest in known:
                return known[manifest]
            return {row.adapter.file for row in store.parts.manifest(manifest) if row.adapter}

        manifests = [part.manifest for part in snapshot.parts]
        self._by_manifest = dict(zip(manifests, in_parallel(listed, manifests), strict=True))
        corrected = {c.adapter for c in store.corrections.read(snapshot.corrections) if c.adapter}
        files = corrected.union(*self._by_manifest.values())
        self.files = {snapshot.adapter_name(file): file for file in files}
        self._warmup = store.adapters.read(snapshot.warmup.file) if snapshot.warmup else None

    def peft_files(self, name: str) -> dict[str, bytes]:
        """Returns the files of the adapter's folder. Any warm-up is merged into it."""
        adapter, base = self._store.adapters.read(self.files[name]), self.snapshot.recipe.base
        if self._warmup:
            adapter = compose([adapter, self._warmup], [1, 1])
        return peft_files(adapter, base)
