"""Tells from the names in a listing which folders are tables, and which files are theirs."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace

from lorakiln.corpus.lakehouse.base import LakehouseTable
from lorakiln.corpus.lakehouse.delta import LOG, DeltaTable
from lorakiln.corpus.lakehouse.iceberg import METADATA, IcebergTable
from lorakiln.objects.base import Entry, Objects

_MARKER = re.compile(rf"(?:^|/)(?:{LOG}(?:/|$)|{METADATA.pattern})")
_OWN = re.compile(
    rf"(?:^|/)(?:{LOG}(?:/|$)|metadata/version-hint\.text$|_SUCCESS$|{METADATA.pattern})"
    r"|\.(?:parquet|orc|avro|puffin|stats|bin)$"
)
_DATA = re.compile(rf"(?!(?:{LOG}|_change_data|metadata)/).*\.(?:parquet|orc|avro)")
_UNREADABLE = re.compile(r"(?:^|/)(?:(?P<Hudi>\.hoodie/)|(?P<Paimon>snapshot/snapshot-\d+$))")
_INSIDE = re.compile(rf"data|metadata|{LOG}|_change_data|.+=.*|.+\.parquet")


@dataclass(frozen=True)
class TableFolder:
    name: str
    """Is the path below the source, and empty if the source is the table."""
    entries: list[Entry]
    """Has the table's own files, named from its folder."""

    def open(self, objects: Objects) -> LakehouseTable:
        is_delta = any(entry.name.partition("/")[0] == LOG for entry in self.entries)
        return (DeltaTable if is_delta else IcebergTable)(objects, self.name, self.entries)

    def data_files(self) -> list[str]:
        names = (entry.name for entry in self.entries if _DATA.fullmatch(entry.name))
        return [posixpath.join(self.name, name) for name in names]


def split_tables(entries: list[Entry]) -> tuple[list[Entry], list[TableFolder]]:
    """Returns the files that belong to no table, such as a README beside one, and the tables."""
    folders = {marked_folder(entry.name) for entry in entries} - {None}
    # Iceberg's data files would pass for loose ones while its metadata can't be listed.
    unlisted = (e.name for e in entries if e.error and posixpath.basename(e.name) == "metadata")
    for folder in map(posixpath.dirname, unlisted):
        if any(entry.name.startswith(posixpath.join(folder, "data/")) for entry in entries):
            folders.add(folder)
    loose, owned = [], defaultdict(list)
    for entry in entries:
        above = folders_above(entry.name) if folders and (entry.error or is_own(entry.name)) else ()
        if (owner := next((each for each in above if each in folders), None)) is None:
            loose.append(entry)
            continue
        owned[owner].append(replace(entry, name=entry.name[len(owner) :].lstrip("/")))
        if entry.error and not is_own(entry.name):  # it may hide other files too
            loose.append(entry)
    return loose, [TableFolder(name, own) for name, own in owned.items()]


def unreadable_tables(entries: list[Entry]) -> dict[str, str | None]:
    """Maps the folders of the tables that no library here reads to their formats."""
    markers = filter(None, (_UNREADABLE.search(entry.name) for entry in entries))
    return {marker.string[: marker.start()]: marker.lastgroup for marker in markers}


def marked_folder(name: str) -> str | None:
    """Returns the table's folder if this is a file of its log or metadata."""
    return name[: marker.start()] if (marker := _MARKER.search(name)) else None


def is_own(name: str) -> bool:
    """Says whether a file of this name is the table's, if it lies in a table's folder."""
    return bool(_OWN.search(name))


def is_table_folder(objects: Objects, folder: str) -> bool:
    """Lists no more than the folder's log and metadata."""
    for marker in (LOG, "metadata"):
        with suppress(NotADirectoryError):
            entries = objects.entries(posixpath.join(folder, marker))
            if any(marked_folder(entry.name) == folder for entry in entries):
                return True
    return False


def folders_around(path: str) -> Iterator[str]:
    """Yields each folder of which the path looks like a partition, a data file or the log."""
    folder, _, name = path.rpartition("/")
    if folder.strip("/")[-1:] not in ("", ":") and _INSIDE.fullmatch(name):
        yield folder
        yield from folders_around(folder)


def folders_above(name: str) -> list[str]:
    """Returns the folders that hold the file, from the nearest up to "", which is the source."""
    names = name.split("/")
    return ["/".join(names[:depth]) for depth in reversed(range(len(names)))]
