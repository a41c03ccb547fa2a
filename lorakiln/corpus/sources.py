"""Lists the files that the sources hold, or finds one of them by name."""

import logging
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from lorakiln.corpus.formats import FORMATS, is_known
from lorakiln.objects.base import STORE_MARKER, Entry, Objects
from lorakiln.objects.locate import Location, locate, reason
from lorakiln.schemas.config import Reading
from lorakiln.schemas.errors import InputError, brief
from lorakiln.schemas.records import Problem

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class SourceFile:
    objects: Objects
    name: str  # the path below the source, or the name of a source that is one file

    @property
    def uri(self) -> str:
        return f"{self.objects.uri}/{self.name}"


class SourceLocation:
    """Lists a file, folder or prefix, leaving out hidden files, stores and excluded names."""

    def __init__(self, location: Location, reading: Reading, store: str | None = None) -> None:
        self._given = os.fspath(location)
        self.reading = reading
        self.objects = locate(location)
        if self.objects.uri == store:
            raise InputError(
                f"{self._given} is both a source and the store; give the store its own folder"
            )
        with self._listing_errors():
            self._lone = lone_file(self._given)
        if self._lone:
            self.objects = self._lone.objects
            if not is_known(self._lone.name, reading):
                raise InputError(f"{self._given} is of an unknown format; {FORMATS}")

    def entries(self) -> list[Entry]:
        with self._listing_errors():
            if self._lone:
                entry = self.objects.entry(self._lone.name) or Entry(self._lone.name)
                return [entry] if self.reading.wants(entry.name) else []
            entries = list(self.objects.entries())
        if not entries and not os.path.isdir(self.objects.uri):  # noqa: PTH112 (it may be a URI)
            raise InputError(f"{self._given}: no such file, folder or prefix")
        markers = (e.name for e in entries if f"/{e.name}".endswith(f"/{STORE_MARKER}"))
        stores = tuple(name.removesuffix(STORE_MARKER) for name in markers)
        return [e for e in entries if self._includes(e) and not e.name.startswith(stores)]

    def is_there(self) -> bool:
        """Returns False for a missing source, and for an empty one such as an unmounted disk."""
        with self._listing_errors():
            return bool(self._lone or next(self.objects.entries(), None))

    def find(self, name: str) -> SourceFile | None:
        """Returns the file only if a listing would give it, so no name leads out of the source."""
        *folders, _ = parts = name.split("/")
        if self._lone:
            return self._lone if name == self._lone.name and self.reading.wants(name) else None
        is_readable = all(parts) and "\0" not in name and is_known(name, self.reading)
        if not (is_readable and self._includes(Entry(name))):
            return None
        markers = ("/".join([*folders[:n], STORE_MARKER]) for n in range(len(parts)))
        try:
            if not self.objects.entry(name) or any(map(self.objects.entry, markers)):
                return None
        except OSError:
            pass  # it may be there, and reading it will say what is wrong
        return SourceFile(self.objects, name)

    def name_of(self, path: str) -> str | None:
        """Returns the name below this source of a URI or local path, if it lies there."""
        spellings = [path]
        if "://" not in path and "\0" not in path:
            absolute = Path(os.path.abspath(path))  # noqa: PTH100 (links below the source stay)
            spellings = [str(p.resolve() / absolute.relative_to(p)) for p in absolute.parents]
        root = f"{self.objects.uri}/"
        name = next((s.removeprefix(root) for s in spellings[::-1] if s.startswith(root)), None)
        return None if self._lone and name != self._lone.name else name

    def _includes(self, entry: Entry) -> bool:
        if "/." in f"/{entry.name}":
            return False
        if entry.error and not is_known(entry.name, self.reading):  # perhaps a folder with files
            return self.reading.model_copy(update={"include": ()}).wants(entry.name)
        return self.reading.wants(entry.name)

    @contextmanager
    def _listing_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            where = error.filename or self._given
            raise InputError(f"can't list {where}: {reason(error)}") from error


def list_files(sources: Sequence[SourceLocation], warn: bool = True) -> list[SourceFile | Problem]:
    """Returns each file of a known format once, and a Problem for each unreadable entry."""
    files: dict[str, SourceFile | Problem] = {}
    for source in sources:
        for entry in source.entries():
            file = SourceFile(source.objects, entry.name)
            if is_known(entry.name, source.reading) and not entry.error:
                files.setdefault(file.uri, file)
            elif entry.error:
                name, message = (_printable(s) for s in (entry.name, f"{file.uri}: {entry.error}"))
                files.setdefault(file.uri, Problem(name, message))
            elif warn:
                log.warning("skipped %s: %s", _printable(file.uri), FORMATS)
    return list(files.values())


def lone_file(source: str) -> SourceFile | None:
    parent, slash, name = source.rpartition("/")
    if not name or parent == "s3:/":
        return None
    file = SourceFile(locate(parent + slash or "."), name)
    return file if file.objects.entry(name) else None


def cause(error: Exception) -> str:
    """Says why a file could not be read."""
    if isinstance(error, OSError):
        return reason(error)
    if type(error) is ValueError:
        return str(error)
    return f"it can't be parsed ({type(error).__name__}: {brief(error)}); save or copy it again"


def _printable(name: str) -> str:
    return name.encode(errors="backslashreplace").decode()
