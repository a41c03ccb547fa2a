"""Objects as files on a local or shared disk."""

import errno
import os
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from lorakiln.schemas.errors import UnavailableError


class Folder:
    def __init__(self, root: Path) -> None:
        self._root = Path(os.path.realpath(root.expanduser()))
        self.uri = str(self._root).rstrip("/")

    def exists(self, name: str) -> bool:
        path = self._root / name
        return path.exists() and not path.is_dir()

    def read(self, name: str) -> bytes:
        return (self._root / name).read_bytes()

    def open(self, name: str) -> BinaryIO:
        path = self._root / name
        if path.exists() and not path.is_file():  # opening a pipe would wait for ever
            raise OSError(errno.EINVAL, "Not a regular file")
        return path.open("rb")

    def create(self, name: str, data: bytes) -> bool:
        # Opening with "x" would show readers a partial file. A link appears whole or fails.
        path = self._root / name
        temporary = path.with_name(f".{uuid.uuid4().hex}.tmp")
        try:
            _make_folder(path.parent)
            with temporary.open("xb") as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
            try:
                path.hardlink_to(temporary)
            except FileExistsError:
                return False
            _sync(path.parent)
            return True
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT):
                raise UnavailableError(f"{self.uri}: {error.strerror}") from error
            raise
        finally:
            temporary.unlink(missing_ok=True)

    def names(self, folder: str = "") -> Iterator[str]:
        start = self._root / folder
        try:
            start.stat()
        except FileNotFoundError:
            return
        yield from self._walk(start, frozenset())

    def _walk(self, folder: Path, above: frozenset[Path]) -> Iterator[str]:
        real = folder.resolve()
        if real in above:  # a link back up the tree
            return
        for path in sorted(folder.iterdir()):
            if path.is_dir():
                yield from self._walk(path, above | {real})
            else:
                yield path.relative_to(self._root).as_posix()


def _make_folder(folder: Path) -> None:
    if not folder.is_dir():
        _make_folder(folder.parent)
        folder.mkdir(exist_ok=True)
        _sync(folder.parent)


def _sync(folder: Path) -> None:
    """Makes the folder's entries survive a power cut, so no commit outlives the files it names."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
