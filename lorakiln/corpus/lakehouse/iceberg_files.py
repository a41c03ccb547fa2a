"""Has pyiceberg read a table's files as any source's are read.

Its own way would take other credentials, and import whatever the table's properties name.
"""

import posixpath
import re
from typing import Any, NoReturn

from pyiceberg.catalog.noop import NoopCatalog
from pyiceberg.io import FileIO, InputFile
from pyiceberg.serializers import FromInputFile
from pyiceberg.table import StaticTable

from lorakiln.formats.errors import FormatError
from lorakiln.objects.base import Objects
from lorakiln.objects.locate import locate


def open_table(objects: Objects, folder: str, name: str) -> StaticTable:
    metadata = FromInputFile.table_metadata(_File(objects, posixpath.join(folder, name)))
    files = _Files(objects, folder, metadata.location)
    return StaticTable(("source", name), metadata, name, files, NoopCatalog("source"))


class _File(InputFile):
    def __init__(self, objects: Objects, name: str) -> None:
        super().__init__(name)
        self._objects = objects

    def __len__(self) -> int:
        return entry.size if (entry := self._objects.entry(self.location)) else 0

    def exists(self) -> bool:
        return bool(self._objects.entry(self.location))

    def open(self, seekable: bool = True) -> Any:
        return self._objects.open(self.location)


class _Files(FileIO):
    """Finds a file in the table's folder, even if that is a copy of the one that it names."""

    def __init__(self, objects: Objects, folder: str, written_at: str) -> None:
        super().__init__()
        self._objects, self._folder = objects, folder
        self._written_at = _usual(written_at).rstrip("/") + "/"

    def new_input(self, location: str) -> InputFile:
        if (uri := _usual(location)).startswith(self._written_at):
            name = posixpath.join(self._folder, uri.removeprefix(self._written_at))
            return _File(self._objects, name)
        if uri.rpartition("://")[0] != self._objects.uri.rpartition("://")[0]:
            raise FormatError("it has files on another file system; read it through its catalog")
        folder, name = posixpath.split(uri)
        return _File(locate(folder), name)

    def new_output(self, location: Any) -> NoReturn:
        raise NotImplementedError("a source is only read")

    def delete(self, location: Any) -> NoReturn:
        self.new_output(location)


def _usual(location: str) -> str:
    """Returns our spelling of Hadoop's `file:/a` and `s3a://a`."""
    return re.sub(r"^s3[an]:", "s3:", re.sub(r"^file:/*", "/", location))
