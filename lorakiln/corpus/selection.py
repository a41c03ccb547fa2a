"""Reads only the files and rows that a list of changes names."""

import logging
from collections.abc import Iterable, Iterator, Sequence

from lorakiln.corpus.formats import is_known, is_table
from lorakiln.corpus.known import Known
from lorakiln.corpus.readers import read_file
from lorakiln.corpus.sources import SourceFile, SourceLocation, list_files
from lorakiln.schemas.config import Reading
from lorakiln.schemas.records import Document, Problem

log = logging.getLogger(__name__)

Found = tuple[SourceFile, Iterator[Document | Problem]] | Problem
"""Is a file with what is read from it, or an entry that can't be listed."""


class Selection:
    def __init__(self, names: Sequence[str], known: Known) -> None:
        self._names = names
        self._known = known
        self._origin = known.origin
        self._files: set[str] = set()
        self._ids: set[str] = set()  # plain ones
        self._included: set[str] = set()
        self._found: set[str] = set()
        self._new: set[str] = set()  # found in a file from which the store doesn't have them

    @property
    def documents(self) -> set[str] | None:
        """Returns the ids that `read` looked for, or None if it read a whole table."""
        return None if self._has_table else self._files | self._ids | self._included

    @property
    def _has_table(self) -> bool:
        return any(map(is_table, self._files))

    def covers(self, document: str, origin: str) -> bool:
        """Returns whether `read` looked for the document."""
        return origin in self._files or document in self._ids

    def include(self, documents: Iterable[str]) -> None:
        """Adds to `documents` the qualified ids of what was looked for."""
        self._included.update(documents)

    def read(self, sources: Sequence[SourceLocation], reading: Reading) -> Iterator[Found]:
        """Yields each file once. Its items must be taken before the next is."""
        self._classify_names(sources)
        for file in _named(sources, self._files):
            yield file, self._items(file, reading)
        for name in self._files:  # a file that is gone may have had a qualified id
            self.include(self._stored_ids(sources, name))
        # A row that is new to its file may have moved, or have a rival, perhaps an erased one.
        new = self._new - self._files
        erased = {id for id in new if self._known.erased_versions(id) is not None}
        rivals = self._qualified_rivals(new)
        self._ids |= (
            {id for id in self._new if self._origin(id)} | {id for id, _ in rivals} | erased
        )
        homes = {*filter(None, map(self._origin, self._ids)), *(home for _, home in rivals)}
        for file in _named(sources, homes - self._files):
            yield file, self._items(file, reading)
        if erased or self._ids - self._found:  # only the other tables can tell what became of them
            read = homes | self._files
            for each in list_files(sources, warn=False):
                if isinstance(each, Problem):
                    yield each
                elif is_table(each.name) and each.name not in read:
                    yield each, self._items(each, reading)
        for id in sorted(self._ids - self._found - self._files):
            if not self._origin(id):
                log.warning("passed over %r: neither the sources nor the store have it", id)

    def _classify_names(self, sources: Sequence[SourceLocation]) -> None:
        for name in self._names:
            home = self._origin(name)
            if home and f"/{home}/" in f"/{name.removeprefix('@')}/":
                self._files.add(home)  # a file's id, or a row's that says which table has it
            elif any(source.find(name) for source in sources) or self._stored_ids(sources, name):
                self._files.add(name)
            elif home:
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

    def _stored_ids(self, sources: Sequence[SourceLocation], name: str) -> list[str]:
        """Returns the qualified ids under which the store has files of that name."""
        is_readable = any(is_known(name, source.reading) for source in sources)
        if not is_readable or (len(sources) == 1 and self._origin(name) == name):
            return []
        ids = (id for source in sources for id in source.file(name).qualified_ids(name))
        return [id for id in ids if self._origin(id) == name]

    def _qualified_rivals(self, ids: set[str]) -> list[tuple[str, str]]:
        """Returns the plain id and the table of each qualified row that has one of these."""
        rows = self._known.rows() if ids and self._has_table else ()
        qualified = (row for row in rows if row.document.startswith("@"))
        plain = ((row.document.partition(f"{row.origin}/")[2], row.origin) for row in qualified)
        return [(id, table) for id, table in plain if id in ids]

    def _items(self, file: SourceFile, reading: Reading) -> Iterator[Document | Problem]:
        for item in read_file(file, reading):
            if (id := item.id if isinstance(item, Document) else item.document) is None:
                yield item
            elif self.covers(id, file.name):
                self._found.add(id)
                if file.name not in map(self._origin, (id, *file.qualified_ids(id))):
                    self._new.add(id)
                yield item


def _named(sources: Sequence[SourceLocation], names: Iterable[str]) -> Iterable[SourceFile]:
    found = (source.find(name) for name in sorted(names) for source in sources)
    return {file.uri: file for file in found if file}.values()
