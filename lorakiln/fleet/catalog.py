"""Keeps a folder or bucket prefix in step with a snapshot: a PEFT folder for each adapter.

A ledger lists each file before it is written, and only what a ledger lists is ever deleted.
"""

import re
import shutil
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, Field, ValidationError

from lorakiln.answering.snapshot import SnapshotView
from lorakiln.fleet.adapters import NamedAdapters
from lorakiln.models.peft_files import PEFT_FILES
from lorakiln.objects.base import STORE_MARKER, Objects
from lorakiln.objects.folder import Folder
from lorakiln.objects.locate import Location, locate, reason
from lorakiln.schemas.errors import ConfigError, DamagedError, RefusedError
from lorakiln.schemas.keys import checksum
from lorakiln.schemas.snapshot import ADAPTER_NAME
from lorakiln.store.parallel import in_parallel

_LEDGER = re.compile(r"\.lorakiln-catalog-[0-9a-f]{16}\.json")
_STAGING = ".lorakiln-catalog-staging"


@dataclass(frozen=True)
class CatalogReport:
    snapshot: int
    out: str
    adapters: int
    written: int
    removed: int
    """This and `written` count adapters."""


class _Ledger(BaseModel):
    adapters: list[Annotated[str, Field(pattern=f"^{ADAPTER_NAME}$")]]
    shared: list[tuple[str, str]]
    """Has the name and checksum of each file at the top."""


def export_catalog(view: SnapshotView, out: Location) -> CatalogReport:
    """Exports the view's snapshot, and then any that was committed meanwhile."""
    objects = locate(out, "STORE")
    if f"{objects.uri}/".startswith(f"{view.store.uri}/"):
        raise ConfigError(f"{objects.uri} is inside the store; give --out a place of its own")
    catalog = _FolderCatalog(objects) if isinstance(objects, Folder) else _Catalog(objects)
    adapters = None
    while True:
        try:
            adapters = NamedAdapters(view.store, view.snapshot, adapters)
            catalog.update(adapters, _shared_files(view))
        except DamagedError:  # or removed by gc or erase, which both commit first
            if not view.is_outdated():
                raise
        except OSError as error:
            raise ConfigError(f"can't write to {objects.uri}: {reason(error)}") from error
        if not (later := view.following()):
            counts = len(adapters.files if adapters else ()), catalog.written, catalog.removed
            return CatalogReport(view.snapshot.number, objects.uri, *counts)
        view = later


def _shared_files(view: SnapshotView) -> dict[str, bytes]:
    """Returns the tokenizer, the chat template and the stop tokens."""
    from lorakiln.models.chat import Chat  # a mistyped argument shouldn't wait for torch

    with tempfile.TemporaryDirectory() as folder:
        Chat.load(view.base.folder, view.snapshot.fingerprints.base).save(Path(folder))
        return {path.name: path.read_bytes() for path in Path(folder).iterdir() if path.is_file()}


class _Catalog:
    def __init__(self, objects: Objects) -> None:
        self._objects = objects
        self.written = self.removed = 0

    def update(self, adapters: NamedAdapters, shared: Mapping[str, bytes]) -> None:
        present = {entry.name for entry in self._objects.entries()}
        if taken := present & {STORE_MARKER, "config.json"}:
            kind = "a store" if STORE_MARKER in taken else "a model"
            raise ConfigError(f"{self._objects.uri} holds {kind}; give --out a place of its own")
        ledgers = {name: self._read_ledger(name) for name in filter(_LEDGER.fullmatch, present)}
        own = {name for ledger in ledgers.values() for name in ledger.adapters}
        own_shared = {each for ledger in ledgers.values() for each in ledger.shared}
        new_shared = {(name, checksum(data)) for name, data in shared.items()}

        # What is in the way must be ours, or be what we would write.
        names = present & {name for name, _ in own_shared | new_shared}
        found = {(name, checksum(self._objects.read(name))) for name in names}
        edited = {name for name, _ in found - own_shared - new_shared}
        in_the_way = edited & {name for name, _ in new_shared - own_shared}
        for name in adapters.files.keys() - own:
            for file in (file for file in PEFT_FILES if f"{name}/{file}" in present):
                if self._objects.read(f"{name}/{file}") != adapters.peft_files(name)[file]:
                    in_the_way.add(f"{name}/{file}")
        if in_the_way:
            raise RefusedError(
                f"{self._objects.uri}/{min(in_the_way)} wasn't written by this catalog, which "
                "needs its name; move it away, or give another --out"
            )

        planned = self._record(own | adapters.files.keys(), own_shared | new_shared, set(ledgers))
        # Removals come first, so that no failure to write keeps what was erased.
        self.removed += len([*in_parallel(self._remove, own - adapters.files.keys())])
        for name, _ in (stale := found & own_shared - new_shared):
            self._objects.delete(name)
        for name in shared.keys() - {name for name, _ in found - stale}:
            self._create(name, shared[name])
        lacking = [n for n in adapters.files if any(f"{n}/{f}" not in present for f in PEFT_FILES)]
        for _ in in_parallel(lambda name: self._add(name, adapters.peft_files(name)), lacking):
            self.written += 1
        self._record(set(adapters.files), new_shared, {planned})

    def _read_ledger(self, name: str) -> _Ledger:
        try:
            return _Ledger.model_validate_json(self._objects.read(name))
        except ValidationError:
            raise RefusedError(
                f"{self._objects.uri}/{name} is damaged, so the catalog's own files can't be told "
                "from others; delete the catalog, and export it again"
            ) from None

    def _record(self, adapters: set[str], shared: set[tuple[str, str]], earlier: set[str]) -> str:
        """Writes a ledger in place of the earlier ones, and returns its name."""
        data = _Ledger(adapters=sorted(adapters), shared=sorted(shared)).model_dump_json().encode()
        if (name := f".lorakiln-catalog-{checksum(data)[:16]}.json") not in earlier:
            self._create(name, data)
        for each in earlier - {name}:
            self._objects.delete(each)
        return name

    def _create(self, name: str, data: bytes) -> None:
        self._objects.create(name, data)

    def _add(self, name: str, files: Mapping[str, bytes]) -> None:
        for file in PEFT_FILES:
            self._create(f"{name}/{file}", files[file])

    def _remove(self, name: str) -> None:
        for file in reversed(PEFT_FILES):
            self._objects.delete(f"{name}/{file}")


class _FolderCatalog(_Catalog):
    """Moves whole folders in and out, by way of a hidden one that has all unfinished work."""

    def __init__(self, objects: Objects) -> None:
        super().__init__(objects)
        self._root = Path(objects.uri)
        self._staging = self._root / _STAGING

    def update(self, adapters: NamedAdapters, shared: Mapping[str, bytes]) -> None:
        self._clear_staging()
        try:
            super().update(adapters, shared)
        finally:
            self._clear_staging()

    def _clear_staging(self) -> None:
        with suppress(FileNotFoundError):
            shutil.rmtree(self._staging)

    def _create(self, name: str, data: bytes) -> None:
        self._objects.create(f"{_STAGING}/{name}", data)
        (self._staging / name).rename(self._root / name)

    def _add(self, name: str, files: Mapping[str, bytes]) -> None:
        if (self._root / name).exists():
            return super()._add(name, files)
        for file, data in files.items():
            self._objects.create(f"{_STAGING}/{name}/{file}", data)
        (self._staging / name).rename(self._root / name)

    def _remove(self, name: str) -> None:
        if not (folder := self._root / name).exists():
            return None
        if folder.is_symlink() or any(path.name not in PEFT_FILES for path in folder.iterdir()):
            return super()._remove(name)
        self._staging.mkdir(exist_ok=True)
        shutil.rmtree(folder.rename(self._staging / name))
