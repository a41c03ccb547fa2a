"""The contract that folders and buckets both keep."""

from collections.abc import Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import BinaryIO, Protocol

STORE_MARKER = "lorakiln.store"
"""The first thing written to a store. A folder that has it is never read as a source."""


@dataclass(frozen=True, slots=True)
class Entry:
    name: str
    size: int = 0
    modified: float = 0
    """In seconds since the epoch."""
    tag: str = ""
    """Changes when the content does."""
    error: str | None = None
    """Why it can't be looked at. It may then be a folder, whose content is unknown."""


class Objects(Protocol):
    """Names are relative paths with forward slashes.

    A failure that may pass raises UnavailableError. Any other is an OSError, which the caller
    explains in its own terms.
    """

    uri: str
    """Absolute, with no slash at the end."""

    def entry(self, name: str) -> Entry | None:
        """None only if there surely is no such object."""

    def read(self, name: str) -> bytes: ...

    def open(self, name: str) -> AbstractContextManager[BinaryIO]: ...

    def create(self, name: str, data: bytes) -> bool:
        """Writes the object whole or not at all. False, and no change, if the name is taken."""

    def delete(self, name: str) -> None:
        """It need not exist."""

    def entries(self, folder: str = "") -> Iterator[Entry]:
        """Every object below the folder, at any depth. A failed listing is never a short one."""

    def keeps_versions(self) -> bool | None:
        """Whether deleted objects can be brought back. None if that can't be found out."""
