"""Copies adapters from a store to a local disk on demand, for an engine that loads from paths."""

import fcntl
import shutil
import tempfile
import threading
from contextlib import suppress
from pathlib import Path

from lorakiln.fleet.adapters import NamedAdapters
from lorakiln.models.hub import find_model
from lorakiln.models.templates import NO_PREAMBLE
from lorakiln.objects.locate import Location
from lorakiln.objects.retry import retrying_for
from lorakiln.schemas.config import Model
from lorakiln.schemas.errors import LorakilnError, RefusedError, UnavailableError
from lorakiln.schemas.snapshot import erased_hashes
from lorakiln.store.store import Store

STORE_SECONDS = 5
_PREFIX = "lorakiln-vllm-"


class LocalCopies:
    """Gives out the adapters of the store's latest snapshot. Threads may share it."""

    def __init__(self, store: Location, base: Model, limit: int) -> None:
        """`base` is the engine's model, and `limit` the bytes that the copies may take."""
        self._store, self._limit = Store(store), limit
        self._base, self._fingerprint = base, find_model(base).fingerprint()
        self._adapters: NamedAdapters | None = None
        self._lock = threading.Lock()
        self._copies: dict[Path, tuple[str, int]] = {}
        """Has the name and size of each folder's adapter, the oldest first."""
        self.refresh()
        self._folder = _own_folder()

    def refresh(self) -> None:
        """Takes the latest snapshot. If that fails, it keeps its own only while that is safe."""
        with self._lock, retrying_for(STORE_SECONDS):
            before, snapshots = self._adapters, self._store.snapshots
            if before and snapshots.is_latest(before.snapshot):
                return
            try:
                latest = self._store.current()
                if latest.fingerprints.base.removesuffix(NO_PREAMBLE) != self._fingerprint:
                    base = latest.recipe.base
                    raise RefusedError(
                        f"{self._store.uri} was made for another base model than {self._base.model}"
                        f"; serve {base.model}{f' at {base.revision}' if base.revision else ''}"
                    )
                self._adapters = NamedAdapters(self._store, latest, before)
            except LorakilnError:
                known = erased_hashes(before.snapshot.tombstones if before else ())
                with suppress(UnavailableError):
                    if not erased_hashes(self._store.tombstones()) <= known:
                        self._adapters = None
                raise

    def fetch(self, name: str) -> Path | None:
        """Returns a new PEFT folder with the adapter, or None if the store has no such adapter."""
        if not self._has(name):
            self.refresh()
        if not (adapters := self._adapters) or name not in adapters.files:
            return None
        with retrying_for(STORE_SECONDS):
            files = adapters.peft_files(name)
        folder = Path(tempfile.mkdtemp(dir=self._folder.name))
        try:
            for file, data in files.items():
                (folder / file).write_bytes(data)
        except OSError:
            shutil.rmtree(folder)
            raise
        self._copies[folder] = name, sum(map(len, files.values()))
        return folder

    def unwanted(self) -> dict[Path, str]:
        """Returns the folders, with their names, that have left the store or are over the limit."""
        found, room = {}, self._limit
        for folder, (name, size) in reversed(self._copies.copy().items()):
            if not self._has(name) or (room := room - size) < 0:
                found[folder] = name
        return found

    def delete(self, folder: Path) -> None:
        del self._copies[folder]
        shutil.rmtree(folder, ignore_errors=True)

    def _has(self, name: str) -> bool:
        return (adapters := self._adapters) is not None and name in adapters.files


def _own_folder() -> tempfile.TemporaryDirectory[str]:
    """Makes a folder that is locked while this process lives, and deletes killed processes'."""
    for other in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*"):
        with suppress(OSError), (other / "lock").open("r+") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            shutil.rmtree(other)
    folder = tempfile.TemporaryDirectory(prefix=_PREFIX)
    descriptor, path = tempfile.mkstemp(dir=folder.name)
    fcntl.flock(descriptor, fcntl.LOCK_EX)
    Path(path).rename(Path(folder.name, "lock"))
    return folder
