"""Writes a store's files once, never changes them, and checks them whenever they are read."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

import pyarrow as pa
import pyarrow.parquet as pq

from lorakiln.objects.base import Entry, Objects
from lorakiln.objects.locate import reason
from lorakiln.schemas.errors import DamagedError, StoreError, brief
from lorakiln.schemas.keys import checksum
from lorakiln.schemas.records import File

REMEDY = "; run `lorakiln verify`, and then bake to repair it"
_NUMBERED = re.compile(r"/(\d{8,})\.[a-z]+$")


class Files:
    def __init__(self, objects: Objects) -> None:
        self._objects = objects

    def absolute(self, name: str) -> str:
        return f"{self._objects.uri}/{name}"

    def exists(self, name: str) -> bool:
        with self._translating_errors("read", name):
            return self._objects.entry(name) is not None

    def entries(self, folder: str) -> Iterator[Entry]:
        with self._translating_errors("list", folder):
            for entry in self._objects.entries(folder):
                if entry.error:
                    raise StoreError(f"can't list {self.absolute(entry.name)}: {entry.error}")
                yield entry

    def names(self, folder: str) -> Iterator[str]:
        return (entry.name for entry in self.entries(folder))

    def numbers(self, folder: str) -> list[int]:
        """Returns the numbers of the folder's numbered files, in order."""
        matches = map(_NUMBERED.search, self.names(folder))
        return sorted(int(match[1]) for match in matches if match)

    def highest(self, folder: str) -> int:
        return max(self.numbers(folder), default=0)

    def delete(self, name: str) -> None:
        with self._translating_errors("delete", name):
            self._objects.delete(name)

    def keeps_versions(self) -> bool | None:
        return self._objects.keeps_versions()

    def find(self, name: str) -> File | None:
        data = self.read_if_there(name)
        return None if data is None else describe(name, data)

    def read_if_there(self, name: str) -> bytes | None:
        with self._translating_errors("read", name):
            try:
                return self._objects.read(name)
            except FileNotFoundError:
                return None

    def create(self, name: str, data: bytes) -> bool:
        with self._translating_errors("write", name):
            return self._objects.create(name, data)

    def put(self, name: str, data: bytes) -> File:
        """Writes the file unless its name is taken, and describes the first writer's bytes."""
        return describe(name, data if self.create(name, data) else self.read(name))

    def read(self, file: File | str) -> bytes:
        name = file if isinstance(file, str) else file.uri
        if (data := self.read_if_there(name)) is None:
            raise DamagedError(f"{self.absolute(name)} is missing{REMEDY}")
        if isinstance(file, File) and checksum(data) != file.checksum:
            raise self.damaged(name, "its checksum doesn't match")
        return data

    def damaged(self, name: str, cause: str) -> DamagedError:
        return DamagedError(f"{self.absolute(name)} is damaged: {cause}{REMEDY}")

    def put_table(self, name: str, table: pa.Table) -> File:
        sink = pa.BufferOutputStream()
        pq.write_table(table, sink, compression="zstd", write_page_checksum=True)
        return self.put(name, sink.getvalue().to_pybytes())

    def read_table(self, file: File | str) -> pa.Table:
        try:
            reader = pa.BufferReader(self.read(file))
            return pq.ParquetFile(reader, page_checksum_verification=True).read()
        except (pa.ArrowException, OSError, ValueError) as error:
            raise self.damaged(file if isinstance(file, str) else file.uri, brief(error)) from error

    @contextmanager
    def _translating_errors(self, verb: str, name: str) -> Iterator[None]:
        if name.startswith("/") or ".." in name.split("/"):
            raise StoreError(f"{self._objects.uri} names a file outside itself: {name!a}")
        try:
            yield
        except OSError as error:
            raise StoreError(f"can't {verb} {self.absolute(name)}: {reason(error)}") from error


def describe(name: str, data: bytes) -> File:
    return File(name, checksum(data), len(data))
