"""Lists the files that the sources hold, or finds one of them by name."""

import logging
import os
import posixpath
import unicodedata
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache, cached_property
from itertools import accumulate, product
from pathlib import Path

from lorakiln.corpus.lakehouse import folders
from lorakiln.corpus.lakehouse.base import LakehouseTable
from lorakiln.corpus.lakehouse.iceberg import CATALOG, METADATA, CatalogTable, IcebergTable
from lorakiln.corpus.source_file import SourceFile
from lorakiln.formats import FORMATS, is_known, is_table
from lorakiln.formats.errors import FormatError
from lorakiln.objects.base import STORE_MARKER, Entry, Objects
from lorakiln.objects.locate import Location, absolute, locate, reason
from lorakiln.schemas.config import Reading
from lorakiln.schemas.errors import ConfigError, InputError, brief
from lorakiln.schemas.questions import LOG_SUFFIXES
from lorakiln.schemas.records import Problem

log = logging.getLogger(__name__)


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
            self._lone = _named_table(self.given) or lone_file(self.given)
        self._folder = self._lone.folder if self._lone else full_name(self.given)
        self.is_file = bool(self._lone)
        self.name = self._lone.source if self._lone else self._folder
        self._may_be_table = cache(self._probe)
        if self._lone:
            self.objects = self._lone.objects
        if not (self._lone and self._lone.table):
            self._refuse_part_of_table()
            if self._lone and not is_readable(self._lone.name, reading):
                raise InputError(f"{self.given} is of an unknown format; {FORMATS}")

    def file(self, name: str, entry: Entry | None = None) -> SourceFile:
        return SourceFile(self.objects, name, self._folder, self.is_file, entry=entry)

    def path(self, name: str) -> str:
        """Returns a file's path in the user's spelling of the source."""
        return self.given if self.is_file else f"{self.given.rstrip('/')}/{name}"

    def contents(self) -> tuple[list[Entry], list[SourceFile]]:
        """Lists the loose files, and the Delta and Iceberg tables."""
        with self._listing_errors():
            if self._lone and self._lone.table:
                return [], [self._lone]
            if self._lone:
                entry = self.objects.entry(self._lone.name) or Entry(self._lone.name)
                return [entry] if self.reading.wants(entry.name) else [], []
            entries = list(self.objects.entries())
        if not entries and not os.path.isdir(self.objects.uri):  # noqa: PTH112 (it may be a URI)
            raise InputError(f"{self.given}: no such file, folder or prefix")
        markers = (e.name for e in entries if f"/{e.name}".endswith(f"/{STORE_MARKER}"))
        stores = tuple(name.removesuffix(STORE_MARKER) for name in markers)
        loose, tables = folders.split_tables([e for e in entries if not e.name.startswith(stores)])
        wanted = (self._table(table) for table in tables if self._includes_table(table))
        loose = list(filter(self._includes, loose))
        self._refuse_unreadable_tables(entries, loose)
        return loose, list(wanted)

    def is_there(self) -> bool:
        """Returns False for a missing source, and for an empty one such as an unmounted disk."""
        with self._listing_errors():
            return bool(self._lone or next(self.objects.entries(), None))

    def find(self, name: str) -> SourceFile | None:
        """Returns the file only if a listing would give it, so no name leads out of the source."""
        if lone := self._lone:
            return lone if name == lone.name and (lone.table or self.reading.wants(name)) else None
        if not _is_sound(name):
            return None
        markers = (posixpath.join(each, STORE_MARKER) for each in folders.folders_above(name))
        try:
            if (entry := self.objects.entry(name)) and self.table_holding(name) is None:
                is_read = is_readable(name, self.reading) and self._includes(Entry(name))
                is_in_store = is_read and any(map(self.objects.entry, markers))
                return self.file(name, entry) if is_read and not is_in_store else None
        except OSError as error:  # it may be there, and reading it will say what is wrong
            return self.file(name) if self._includes(Entry(name, error=reason(error))) else None
        is_own_name = name == posixpath.basename(self.name)
        places = (name, "" if is_own_name else None, self.table_holding(name))
        if not any(self._may_be_table(place) for place in places if place is not None):
            return None
        return next((f for f in self._files if isinstance(f, SourceFile) and f.name == name), None)

    def table_holding(self, name: str) -> str | None:
        """Returns the folder of the table whose own file this may be. "" is the source."""
        if self._lone or not (_is_sound(name) and folders.is_own(name)):
            return None
        if (marked := folders.marked_folder(name)) is not None:  # even if the table is gone
            return marked
        return next(filter(self._may_be_table, folders.folders_above(name)), None)

    def has(self, name: str) -> bool:
        """Returns whether there is such a file, be it hidden, excluded or of an unknown format."""
        with suppress(OSError, ValueError):
            return not self.name.startswith(CATALOG) and bool(self.objects.entry(name))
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

    @cached_property
    def _files(self) -> list[SourceFile | Problem]:
        return list_files([self], warn=False)

    def _table(self, folder: folders.TableFolder) -> SourceFile:
        table = folder.open(self.objects)
        if folder.name:
            return SourceFile(self.objects, folder.name, self._folder, table=table)
        return _lone_table(self.objects, self.name, table)

    def _probe(self, folder: str) -> bool:
        """Says whether the folder may be a table. If it can't be examined, a listing will tell."""
        with suppress(OSError):
            return folders.is_table_folder(self.objects, folder)
        return True

    def _refuse_part_of_table(self) -> None:
        for folder in folders.folders_around(self.name):
            with suppress(OSError):  # it may be allowed to list the source alone
                if folders.is_table_folder(locate(folder), ""):
                    raise InputError(
                        f"{self.given} is part of a table, and may hold deleted rows; give {folder}"
                    )

    def _refuse_unreadable_tables(self, entries: list[Entry], wanted: list[Entry]) -> None:
        formats = folders.unreadable_tables(entries)
        data = (entry.name for entry in wanted if formats and entry.name.endswith(".parquet"))
        for folder in (above for name in data for above in folders.folders_above(name)):
            if folder in formats:
                raise InputError(
                    f"{self.path(folder)} is a {formats[folder]} table, whose files also hold its "
                    "deleted rows; export it as Parquet, or leave it out with --exclude"
                )

    def _includes_table(self, table: folders.TableFolder) -> bool:
        """Goes by the data files, which a pattern for the table's folder matches too."""
        if "/." in f"/{table.name}":
            return False
        names = [name for name in table.data_files() if _is_sound(name)]
        wanted = set(map(self.reading.wants, names or [f"{table.name}/*.parquet".lstrip("/")]))
        if len(wanted) > 1:
            raise ConfigError(
                f"source.include and source.exclude choose some files of the table "
                f"{self.path(table.name)}, which is read whole; choose all of it, or none"
            )
        return wanted.pop()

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
        entries, tables = source.contents()
        for table in tables:
            files.setdefault(table.uri, table)
        for entry in entries:
            file = source.file(entry.name, entry)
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


def may_have_rows(name: str, reading: Reading) -> bool:
    """Says whether documents from a file of this name are rows. A table's folder has any name."""
    return is_table(name) or not is_readable(name, reading)


def lone_file(source: str) -> SourceFile | None:
    parent, slash, name = source.rpartition("/")
    scheme, _, rest = absolute(source).partition("://") if source else ("", "", "")
    is_archive = scheme != "s3" and "::" in rest  # as in zip://::docs.zip
    if not name or parent.endswith(":/") or is_archive:
        return None
    folder = parent + slash or "."
    file = SourceFile(locate(folder), name, full_name(folder), is_lone=True)
    return file if file.objects.entry(name) else None


def _named_table(source: str) -> SourceFile | None:
    """Returns the Iceberg table that a source names in a catalog, or by a metadata file."""
    name = full_name(source)
    if name.startswith(CATALOG):
        return _lone_table(locate(name), name, CatalogTable(name))
    if (metadata := METADATA.search(name)) and (folder := folders.marked_folder(name)):
        objects = locate(folder)
        return _lone_table(objects, folder, IcebergTable(objects, "", [Entry(metadata[0])]))
    return None


def _lone_table(objects: Objects, source: str, table: LakehouseTable) -> SourceFile:
    folder, _, name = source.rpartition("/")
    return SourceFile(objects, name, folder, is_lone=True, table=table)


def _is_sound(name: str) -> bool:
    """Says whether it is a path below a source, and not a hidden one."""
    return all(name.split("/")) and "\0" not in name and "/." not in f"/{name}"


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
