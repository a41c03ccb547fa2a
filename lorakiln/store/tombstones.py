"""Keeps the tombstones apart from the records too, so that no damaged record takes one with it."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from pydantic import BaseModel

from lorakiln.schemas.errors import UnavailableError
from lorakiln.schemas.records import File
from lorakiln.schemas.snapshot import Marks, Tombstone
from lorakiln.store.files import Files
from lorakiln.store.notes import Notes

_HASH = re.compile(r"\b[0-9a-f]{32}\b")
_TOMBSTONE = re.compile(r'"id":\s*"([0-9a-f]{32})"([^}]*)')


@dataclass(frozen=True)
class Gap:
    """Describes a part from which a document was erased whose tombstone is lost.

    A table of passages is named by a hash of its rows, so the name recognises that document.
    """

    passages: str
    """Gives the name that the part's passages had with the document."""
    manifest: File
    """Lists the rows that were left."""


class Tombstones:
    """Holds a list that an erase writes before it commits, or when there is no snapshot yet."""

    def __init__(self, files: Files) -> None:
        self._files = files
        self._notes = Notes(files, "tombstones", Tombstone)
        self.gaps = Notes(files, "gaps", Gap)
        self.marks = Notes(files, "marks", Marks)

    def read(self) -> list[Tombstone]:
        for _ in range(5):  # a list may be replaced between the listing and the read
            names = (name for name in self._files.names("tombstones") if name.endswith(".json"))
            if None not in (lists := list(map(self._files.read_if_there, names))):
                return merged(each for data in lists for each in _legible(data or b""))
        raise UnavailableError(f"{self._files.absolute('tombstones')} keeps changing; try again")

    def replace(self, tombstones: list[Tombstone]) -> None:
        notes = self._notes.read()
        if list(notes.values()) != [tombstones]:
            self._notes.put(tombstones)
            self._notes.clear(notes)


class _Record(BaseModel):
    tombstones: list[Tombstone]


def tombstones_in(record: bytes) -> tuple[list[Tombstone], bool]:
    """Returns those of a record that may be damaged or too new, and whether they are all."""
    try:
        return _Record.model_validate_json(record).tombstones, True
    except ValueError:
        return _legible(record), False


def merged(tombstones: Iterable[Tombstone]) -> list[Tombstone]:
    """Returns one tombstone for each id, with all of its versions."""
    versions: dict[str, set[str]] = {}
    for each in tombstones:
        versions.setdefault(each.id, set()).update(each.versions)
    return [Tombstone(id, sorted(hashes)) for id, hashes in versions.items()]


def _legible(data: bytes) -> list[Tombstone]:
    found = _TOMBSTONE.findall(data.decode(errors="replace"))
    return [Tombstone(id, _HASH.findall(rest)) for id, rest in found]
