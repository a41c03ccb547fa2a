"""Defines the interface that folders and buckets both implement."""

from collections.abc import Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import BinaryIO, Protocol

STORE_MARKER = "lorakiln.store"
"""The first file written to a store. A folder that has it is never read as a source."""


@dataclass(frozen=True, slots=True)
class Entry:
    name: str
    size: int = 0
    modified: float = 0
    """In seconds since the epoch."""
    tag: str = ""
    """Changes when the content does."""
    error: str | None = None
    """Says why the entry can't be examined. It may then be a folder, whose content is unknown."""


class Objects(Protocol):
    """Stores bytes under names, which are relative paths with forward slashes.

    A transient failure raises UnavailableError. Any other is an OSError, for the caller to explain.
    """

    uri: str
    """The absolute URI, with no slash at the end."""

    def entry(self, name: str) -> Entry | None:
        """Returns the object's entry, or None only if there surely is no such object."""

    def read(self, name: str) -> bytes: ...

    def open(self, name: str) -> AbstractContextManager[BinaryIO]: ...

    def create(self, name: str, data: bytes) -> bool:
        """Writes the object atomically. If the name is taken, it does nothing and returns False."""

    def delete(self, name: str) -> None:
        """Deletes the object, if it exists."""

    def entries(self, folder: str = "") -> Iterator[Entry]:
        """Yields every object below the folder, at any depth. A failed listing is never silent."""

    def keeps_versions(self) -> bool | None:
        """Says whether deleted objects can be restored, or returns None if that is unknown."""
