"""Lists the files that the sources hold, or finds one of them by name."""

import logging
import os
import unicodedata
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, product
from pathlib import Path, PurePosixPath

from lorakiln.formats import FORMATS, is_known
from lorakiln.formats.errors import FormatError
from lorakiln.objects.base import STORE_MARKER, Entry, Objects
from lorakiln.objects.locate import Location, absolute, locate, reason
from lorakiln.schemas.config import Reading
from lorakiln.schemas.errors import InputError, brief
from lorakiln.schemas.questions import LOG_SUFFIXES
from lorakiln.schemas.records import Problem

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class SourceFile:
    objects: Objects
    name: str  # the path below the source, or the name of a source that is one file
    folder: str = ""  # the source's `full_name`, or its folder's
    is_lone: bool = False  # the file is itself the source

    @property
    def source(self) -> str:
        return f"{self.folder}/{self.name}" if self.is_lone else self.folder

    @property
    def uri(self) -> str:
        return f"{self.objects.uri}/{self.name}"

    @cached_property
    def qualifiers(self) -> list[str]:
        """Returns ever longer ends of the file's path: `@a.md`, `@hr/a.md`, `@corp/hr/a.md`."""
        names = [*self.folder.split("/"), self.name]
        return ["@" + "/".join(names[-count:]) for count in range(1, len(names) + 1)]

    def has_sibling(self, name: str) -> bool:
        return bool(self.objects.entry(str(PurePosixPath(self.name).with_name(name))))

    def qualified_ids(self, plain: str) -> list[str]:
        """Returns the other ids that its document with this plain id may get, shortest first."""
        if f"{plain}/".startswith(f"{self.name}/"):  # the name is in it, and tells nothing apart
            return [each + plain.removeprefix(self.name) for each in self.qualifiers[1:]]
        return [f"{each}/{plain}" for each in self.qualifiers]


class SourceLocation:
    """Lists a file, folder or prefix, leaving out hidden files, stores, logs and excluded names."""

    def __init__(self, location: Location, reading: Reading, store: str | None = None) -> None:
        self.given = os.fspath(location)
        self.reading = reading
        self.objects = locate(location)
        if self.objects.uri == store:
            raise InputError(
                f"{self.given} is both a source and the store; give the store its own folder"
            )
        with self._listing_errors():
            self._lone = lone_file(self.given)
        self._folder = self._lone.folder if self._lone else full_name(self.given)
        self.is_file = bool(self._lone)
        self.name = self._lone.source if self._lone else self._folder
        if self._lone:
            self.objects = self._lone.objects
            if not is_readable(self._lone.name, reading):
                raise InputError(f"{self.given} is of an unknown format; {FORMATS}")

    def file(self, name: str) -> SourceFile:
        return SourceFile(self.objects, name, self._folder, self.is_file)

    def path(self, name: str) -> str:
        """Returns a file's path in the user's spelling of the source."""
        return self.given if self.is_file else f"{self.given.rstrip('/')}/{name}"

    def entries(self) -> list[Entry]:
        with self._listing_errors():
            if self._lone:
                entry = self.objects.entry(self._lone.name) or Entry(self._lone.name)
                return [entry] if self.reading.wants(entry.name) else []
            entries = list(self.objects.entries())
        if not entries and not os.path.isdir(self.objects.uri):  # noqa: PTH112 (it may be a URI)
            raise InputError(f"{self.given}: no such file, folder or prefix")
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
        is_sound = all(parts) and "\0" not in name and is_readable(name, self.reading)
        if not (is_sound and self._includes(Entry(name))):
            return None
        markers = ("/".join([*folders[:n], STORE_MARKER]) for n in range(len(parts)))
        try:
            if not self.objects.entry(name) or any(map(self.objects.entry, markers)):
                return None
        except OSError:
            pass  # it may be there, and reading it will say what is wrong
        return self.file(name)

    def has(self, name: str) -> bool:
        """Returns whether there is such a file, be it hidden, excluded or of an unknown format."""
        with suppress(OSError, ValueError):
            return bool(self.objects.entry(name))
        return False

    def names_of(self, path: str) -> set[str]:
        """Returns all that a path or URI may name below this source. "" is the whole of it.

        A relative path may start in the working folder, in the source, or in any folder above the
        source, since git's start at the top of the repository.
        """
        roots = {self.name, self._lone.uri if self._lone else self.objects.uri}
        spellings = {path.rstrip("/")}
        if "://" not in path and "\0" not in path:
            full = Path(os.path.abspath(path))  # noqa: PTH100 (links below the source stay)
            real = (os.path.realpath(p) / full.relative_to(p) for p in (full, *full.parents))
            spellings = {str(each).rstrip("/") for each in real}
            if not (name := os.path.normpath(path)).startswith(("/", "../")):
                spellings |= {f"{above}/{name}" for root in roots for above in names_above(root)}
        names = set()
        for root, spelling in product(roots, spellings):
            parts = (composed(each).split("/") for each in (root, spelling))
            if all(one == other for one, other in zip(*parts, strict=False)):
                names.add("/".join(spelling.split("/")[root.count("/") + 1 :]))
        return {self._lone.name for name in names if not name} if self._lone else names

    def _includes(self, entry: Entry) -> bool:
        if "/." in f"/{entry.name}" or entry.name.endswith(LOG_SUFFIXES):
            return False
        if entry.error and not is_readable(entry.name, self.reading):  # perhaps a folder with files
            return self.reading.model_copy(update={"include": ()}).wants(entry.name)
        return self.reading.wants(entry.name)

    @contextmanager
    def _listing_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            where = error.filename or self.given
            raise InputError(f"can't list {where}: {reason(error)}") from error


def list_files(sources: Sequence[SourceLocation], warn: bool = True) -> list[SourceFile | Problem]:
    """Returns each file of a known format once, and a Problem for each unreadable entry."""
    files: dict[str, SourceFile | Problem] = {}
    for source in sources:
        for entry in source.entries():
            file = source.file(entry.name)
            if is_readable(entry.name, source.reading) and not entry.error:
                files.setdefault(file.uri, file)
            elif entry.error:
                name, message = (_printable(s) for s in (entry.name, f"{file.uri}: {entry.error}"))
                files.setdefault(file.uri, Problem(name, message))
            elif warn:
                log.warning("skipped %s: %s", _printable(file.uri), FORMATS)
    return list(files.values())


def is_readable(name: str, reading: Reading) -> bool:
    """Returns whether one of our readers, or the converter, takes a file of this name."""
    return is_known(name) or reading.converts(name)


def lone_file(source: str) -> SourceFile | None:
    parent, slash, name = source.rpartition("/")
    if not name or parent == "s3:/":
        return None
    folder = parent + slash or "."
    file = SourceFile(locate(folder), name, full_name(folder), is_lone=True)
    return file if file.objects.entry(name) else None


def names_above(name: str) -> Iterator[str]:
    """Yields each folder on a path below a source, and then the path."""
    return accumulate(name.split("/"), "{}/{}".format)


def composed(name: str) -> str:
    """Returns the form in which names are compared, as git and file systems differ on accents."""
    return unicodedata.normalize("NFC", name)


def cause(error: Exception) -> str:
    """Says why a file could not be read."""
    if isinstance(error, OSError):
        return reason(error)
    if isinstance(error, FormatError):
        return str(error)
    return f"it can't be parsed ({type(error).__name__}: {brief(error)}); save or copy it again"


def full_name(location: Location) -> str:
    """Returns the name by which a source is known: absolute, but with its links kept."""
    path = absolute(location)
    return _printable(path if "://" in path else os.path.normpath(path)).rstrip("/")


def _printable(name: str) -> str:
    return name.encode(errors="backslashreplace").decode()
