"""A store's immutable files: written once, and checked whenever they are read."""

from collections.abc import Iterator
from contextlib import contextmanager

import pyarrow as pa
import pyarrow.parquet as pq

from lorakiln.objects.base import Objects
from lorakiln.objects.locate import reason
from lorakiln.schemas.errors import StoreError, brief
from lorakiln.schemas.keys import checksum
from lorakiln.schemas.records import File


class Files:
    def __init__(self, objects: Objects) -> None:
        self._objects = objects

    def absolute(self, name: str) -> str:
        return f"{self._objects.uri}/{name}"

    def exists(self, name: str) -> bool:
        with self._explained("read", name):
            return self._objects.exists(name)

    def names(self, folder: str) -> Iterator[str]:
        with self._explained("list", folder):
            yield from self._objects.names(folder)

    def create(self, name: str, data: bytes) -> bool:
        with self._explained("write", name):
            return self._objects.create(name, data)

    def put(self, name: str, data: bytes) -> File:
        """A name stands for inputs, not bytes: the first writer wins, and all get its file."""
        return describe(name, data if self.create(name, data) else self.read(name))

    def read(self, file: File | str) -> bytes:
        name = file if isinstance(file, str) else file.uri
        with self._explained("read", name):
            data = self._objects.read(name)
        if isinstance(file, File) and checksum(data) != file.checksum:
            raise StoreError(f"{self.absolute(name)} is damaged: its checksum doesn't match")
        return data

    def put_table(self, name: str, table: pa.Table) -> File:
        sink = pa.BufferOutputStream()
        pq.write_table(table, sink, compression="zstd")
        return self.put(name, sink.getvalue().to_pybytes())

    def read_table(self, file: File | str) -> pa.Table:
        try:
            return pq.ParquetFile(pa.BufferReader(self.read(file))).read()
        except (pa.ArrowException, OSError) as error:
            name = file if isinstance(file, str) else file.uri
            raise StoreError(f"{self.absolute(name)} is damaged: {brief(error)}") from error

    @contextmanager
    def _explained(self, verb: str, name: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise StoreError(f"can't {verb} {self.absolute(name)}: {reason(error)}") from error


def describe(name: str, data: bytes) -> File:
    return File(name, checksum(data), len(data))
