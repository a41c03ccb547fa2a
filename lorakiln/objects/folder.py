"""Keeps objects as files on a local or shared disk."""

import errno
import os
import stat
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from lorakiln.objects.base import Entry
from lorakiln.schemas.errors import UnavailableError


class Folder:
    def __init__(self, root: Path) -> None:
        self._root = Path(os.path.realpath(root.expanduser()))
        self.uri = str(self._root).rstrip("/")

    def entry(self, name: str) -> Entry | None:
        try:
            status = _status(self._root / name)
        except OSError as error:
            if error.errno in (errno.ENOTDIR, errno.ENAMETOOLONG):
                return None
            raise
        return _entry(name, status) if status and not stat.S_ISDIR(status.st_mode) else None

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

    def delete(self, name: str) -> None:
        (self._root / name).unlink(missing_ok=True)

    def entries(self, folder: str = "") -> Iterator[Entry]:
        if _status(self._root / folder):
            yield from self._walk(self._root / folder, frozenset())

    def keeps_versions(self) -> bool:
        return False

    def _walk(self, folder: Path, above: frozenset[Path]) -> Iterator[Entry]:
        real = folder.resolve()
        if real in above:  # a link back up the tree
            return
        for path in sorted(folder.iterdir()):
            name = path.relative_to(self._root).as_posix()
            try:
                if (status := _status(path)) and stat.S_ISDIR(status.st_mode):
                    yield from self._walk(path, above | {real})
                elif status:
                    yield _entry(name, status)
            except OSError as error:
                yield Entry(name, error=error.strerror or str(error))


def _entry(name: str, status: os.stat_result) -> Entry:
    tag = f"{status.st_size}/{status.st_mtime_ns}/{status.st_ctime_ns}"
    return Entry(name, status.st_size, status.st_mtime, tag)


def _status(path: Path) -> os.stat_result | None:
    """Returns the path's stat, or None. A broken link raises, as its disk may be unmounted."""
    try:
        return path.stat()
    except FileNotFoundError:
        if any(each.is_symlink() and not each.exists() for each in (path, *path.parents)):
            raise
        return None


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
