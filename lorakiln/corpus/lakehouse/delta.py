"""Reads a Delta table through deltalake, which applies its log and its deletion vectors."""

import posixpath
import re
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from urllib.parse import unquote

from lorakiln.corpus.lakehouse.base import TableVersion, library_errors
from lorakiln.formats.errors import FormatError
from lorakiln.formats.tables.arrow import arrow_rows, wanted_columns
from lorakiln.formats.tables.columns import Columns
from lorakiln.formats.tables.rows import Row
from lorakiln.objects.base import Entry, Objects

LOG = "_delta_log"
_COMMIT = re.compile(rf"{LOG}/(\d{{20}})\.(?:json|checkpoint\..*)")
_CHECKPOINT = re.compile(rf"{LOG}/\d{{20}}\.checkpoint\.parquet")


class DeltaTable:
    def __init__(self, objects: Objects, folder: str, entries: list[Entry]) -> None:
        self._objects, self._folder, self._entries = objects, folder, entries
        self.uri = f"{objects.uri}/{folder}".rstrip("/")

    @cached_property
    def version(self) -> TableVersion:
        for entry in self._entries:
            if entry.error and entry.name.startswith(LOG):
                raise FormatError(f"its {entry.name} can't be listed: {entry.error}")
        commits = [(m[1], e.tag) for e in self._entries if (m := _COMMIT.fullmatch(e.name))]
        if not commits:
            raise FormatError(f"its {LOG} has no commit; copy the table again")
        number, tag = max(commits)
        return TableVersion(str(int(number)), f"{number}/{tag}")

    def rows(self, columns: Columns) -> Iterator[Row]:
        import pyarrow as pa  # `submit` imports this module

        with library_errors(self.uri, "delta"), self._opened() as table:
            wanted = wanted_columns([field.name for field in table.schema().fields], columns)
            yield from arrow_rows(self.uri, pa.RecordBatchReader.from_stream(table.scan(wanted)))

    @contextmanager
    def _opened(self) -> Iterator[Any]:
        """Opens the table, or if it is remote a copy of this version's files.

        deltalake reaches few file systems, and those with other credentials than the listing's.
        """
        import deltalake

        number = int(self.version.number)
        if "://" not in self.uri:
            yield deltalake.DeltaTable(Path(self.uri).as_uri(), version=number)
            return
        with TemporaryDirectory(prefix="lorakiln-") as folder:
            self._copy(self._log_and_deletions(), folder)
            table = deltalake.DeltaTable(folder, version=number)
            self._copy(map(unquote, table.get_add_actions().column("path").to_pylist()), folder)
            yield table

    def _log_and_deletions(self) -> Iterator[str]:
        """Yields the log from its last whole checkpoint on, and the files of deletion vectors."""
        names = [entry.name for entry in self._entries if not entry.error]
        start = max(filter(_CHECKPOINT.fullmatch, names), default="").partition(".")[0]
        for name in names:
            is_log = _COMMIT.fullmatch(name) or name.startswith(f"{LOG}/_sidecars/")
            if (is_log and name >= start) or name.endswith(".bin"):
                yield name

    def _copy(self, names: Iterable[str], folder: str) -> None:
        for name in names:
            if "://" in name or {"", ".."} & set(name.split("/")):
                raise FormatError("it has files outside its folder; make it a deep clone")
            (path := Path(folder, name)).parent.mkdir(parents=True, exist_ok=True)
            original = posixpath.join(self._folder, name)
            with self._objects.open(original) as stream, path.open("wb") as copy:
                shutil.copyfileobj(stream, copy)
