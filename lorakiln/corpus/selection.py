"""Reads only the files and rows that a list of changes names."""

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence

from lorakiln.corpus.formats import is_table
from lorakiln.corpus.readers import read_file
from lorakiln.corpus.sources import SourceFile, SourceLocation, list_files
from lorakiln.schemas.config import Reading
from lorakiln.schemas.records import Document, Problem

log = logging.getLogger(__name__)


class Selection:
    def __init__(self, names: Sequence[str], origin: Callable[[str], str | None]) -> None:
        """Takes the changed names, and a lookup of the file that a stored document came from."""
        self._names = names
        self._origin = origin
        self._files: set[str] = set()
        self._ids: set[str] = set()

    @property
    def documents(self) -> set[str] | None:
        """Returns the ids that `read` looked for, or None if it read a whole table."""
        return None if any(map(is_table, self._files)) else self._files | self._ids

    def covers(self, document: str, origin: str) -> bool:
        """Returns whether `read` looked for the document."""
        return origin in self._files or document in self._ids

    def read(
        self, sources: Sequence[SourceLocation], reading: Reading
    ) -> Iterator[Document | Problem]:
        self._classify_names(sources)
        found: set[str] = set()
        for file in _named(sources, self._files):
            for item in read_file(file, reading):
                found.add(_id(item) or "")
                yield item
        # A row that turns up in another file has either moved, or is there twice.
        self._ids |= {id for id in found if (home := self._origin(id)) and home not in self._files}
        homes = set(filter(None, map(self._origin, self._ids))) - self._files
        yield from self._rows(_named(sources, homes), reading, found)
        if self._ids - found:  # new, moved or deleted rows: only the other tables can tell
            read = homes | self._files
            others = (
                each
                for each in list_files(sources, warn=False)
                if isinstance(each, Problem) or (is_table(each.name) and each.name not in read)
            )
            yield from self._rows(others, reading, found)
        for id in sorted(self._ids - found - self._files):
            if not self._origin(id):
                log.warning("passed over %r: neither the sources nor the store have it", id)

    def _classify_names(self, sources: Sequence[SourceLocation]) -> None:
        for name in self._names:
            if self._origin(name) == name or any(source.find(name) for source in sources):
                self._files.add(name)
            elif self._origin(name):
                self._ids.add(name)
            elif paths := {path for source in sources if (path := source.name_of(name))}:
                self._files |= paths
                if name in paths:  # the source is the working folder, and this may be a new id
                    self._ids.add(name)
            elif not name.startswith("s3://"):
                self._ids.add(name)
                if is_table(name):  # it may be one that was deleted
                    self._files.add(name)
            else:
                log.warning("passed over %s: it lies outside the sources", name)

    def _rows(
        self, files: Iterable[SourceFile | Problem], reading: Reading, found: set[str]
    ) -> Iterator[Document | Problem]:
        for file in files:
            for item in [file] if isinstance(file, Problem) else read_file(file, reading):
                if (id := _id(item)) is None or id in self._ids:
                    found.add(id or "")
                    yield item


def _named(sources: Sequence[SourceLocation], names: Iterable[str]) -> Iterable[SourceFile]:
    found = (source.find(name) for name in sorted(names) for source in sources)
    return {file.uri: file for file in found if file}.values()


def _id(item: Document | Problem) -> str | None:
    return item.id if isinstance(item, Document) else item.document
