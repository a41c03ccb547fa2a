"""Reads objects from any other file system that fsspec knows, with that library's own settings."""

import errno
import posixpath
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, BinaryIO, NoReturn

from lorakiln.objects.access import without_secrets
from lorakiln.objects.base import Entry
from lorakiln.schemas.errors import ConfigError, UnavailableError, brief, install_extra

_EXTRAS = {"gs": "gcs", "gcs": "gcs", "az": "azure", "abfs": "azure", "abfss": "azure"}
_TAGS = ("size", "etag", "ETag", "generation", "blob_id", "CRC", "mtime", "created")
"""Each file system has some of these, which change with a file's content."""

Info = dict[str, Any]


class FileSystem:
    def __init__(self, uri: str) -> None:
        self.uri = uri if uri.endswith("://") else uri.rstrip("/")
        self._scheme = uri.partition("://")[0]

    def entry(self, name: str) -> Entry | None:
        with self._errors():
            try:
                info = self._fs.info(self._path(name))
            except FileNotFoundError as error:
                if is_outage(error):  # over HTTP, every failure is "not found"
                    raise
                return None
        return None if info["type"] == "directory" else _entry(name, info)

    def read(self, name: str) -> bytes:
        with self.open(name) as stream:
            return stream.read()

    def open(self, name: str) -> BinaryIO:
        """Downloads the file first, so that no parser takes an outage for damage."""
        with TemporaryDirectory(prefix="lorakiln-") as folder, self._errors():
            self._fs.get_file(self._path(name), copy := f"{folder}/copy")
            return Path(copy).open("rb")

    def entries(self, folder: str = "") -> Iterator[Entry]:
        if self._scheme in ("http", "https"):  # fsspec would list whatever a page links to
            raise OSError(errno.ENOENT, "the server gives no such file, and HTTP has no folders")
        try:
            children = self._children(folder)
        except FileNotFoundError:
            return
        yield from self._walk(children)

    def create(self, name: str, data: bytes = b"") -> NoReturn:
        raise OSError(errno.EROFS, "only folders and s3:// can be written")

    def delete(self, name: str) -> NoReturn:
        self.create(name)

    def keeps_versions(self) -> None:
        return None

    def _walk(self, children: dict[str, Info]) -> Iterator[Entry]:
        # fsspec's `walk` and `find` swallow errors, which would look like deleted documents.
        for name, info in sorted(children.items()):
            name = name.rstrip("/")
            if info["type"] != "directory":
                yield _entry(name, info)
                continue
            try:
                yield from self._walk(self._children(name))
            except OSError as error:
                yield Entry(name, error=error.strerror)

    def _children(self, folder: str) -> dict[str, Info]:
        """Returns the folder's files and folders by name. A folder's ends in a slash."""
        with self._errors():
            listed = self._fs.ls(path := self._path(folder), detail=True)
        children = {}
        for info in listed:
            if (child := info["name"].strip("/")) != path.strip("/"):  # a folder's own marker
                end = "/" if info["type"] == "directory" else ""
                children[posixpath.join(folder, posixpath.basename(child)) + end] = info
        return children

    def _path(self, name: str) -> str:
        return posixpath.join(self._opened[1], name) if name else self._opened[1]

    @property
    def _fs(self) -> Any:
        return self._opened[0]

    @cached_property
    def _opened(self) -> tuple[Any, str]:
        import fsspec  # `submit` imports this module

        try:
            return fsspec.url_to_fs(self.uri, skip_instance_cache=True)  # it may cache listings
        except (ImportError, ValueError) as error:
            cause = without_secrets(brief(error))
            if isinstance(error, ImportError) and self._scheme in _EXTRAS:
                cause = install_extra(_EXTRAS[self._scheme])
            raise ConfigError(f"can't open {self.uri}: {cause}") from None

    @contextmanager
    def _errors(self) -> Iterator[None]:
        """Turns whatever the library raises into an UnavailableError or an OSError."""
        try:
            yield
        except ConfigError:
            raise
        except Exception as error:
            message = without_secrets(brief(error))
            if is_outage(error):
                raise UnavailableError(f"can't reach {self.uri}: {message}") from None
            if isinstance(error, FileNotFoundError):
                raise OSError(errno.ENOENT, "No such file or directory") from None
            raise OSError(errno.EIO, message) from None


def is_outage(error: BaseException | None) -> bool:
    """Says whether a library's error, or one that led to it, may pass by itself."""
    while error:
        holders = (error, getattr(error, "response", None))
        statuses = (getattr(h, n, None) for h in holders for n in ("status_code", "status", "code"))
        is_busy = next(filter(None, statuses), None) in (408, 429, 500, 502, 503, 504)
        if is_busy or isinstance(error, ConnectionError | TimeoutError | socket.gaierror):
            return True
        error = error.__cause__ or error.__context__
    return False


def _entry(name: str, info: Info) -> Entry:
    return Entry(name, info.get("size") or 0, tag="/".join(str(info.get(key)) for key in _TAGS))
