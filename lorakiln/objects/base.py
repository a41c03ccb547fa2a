"""The contract that folders and buckets both keep."""

from collections.abc import Iterator
from contextlib import AbstractContextManager
from typing import BinaryIO, Protocol

STORE_MARKER = "lorakiln.store"
"""The first thing written to a store. A folder that has it is never read as a source."""


class Objects(Protocol):
    """Names are relative paths with forward slashes.

    A failure that may pass raises UnavailableError. Any other is an OSError, which the caller
    explains in its own terms.
    """

    uri: str
    """Absolute, with no slash at the end."""

    def exists(self, name: str) -> bool: ...

    def read(self, name: str) -> bytes: ...

    def open(self, name: str) -> AbstractContextManager[BinaryIO]: ...

    def create(self, name: str, data: bytes) -> bool:
        """Writes the object whole or not at all. False, and no change, if the name is taken."""

    def names(self, folder: str = "") -> Iterator[str]:
        """Every object below the folder, at any depth. A failed listing is never a short one."""
