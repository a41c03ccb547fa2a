"""Reads only the files, folders and rows that a list of changes names."""

import logging
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property

from lorakiln.corpus.known import Known
from lorakiln.corpus.readers import read_file
from lorakiln.corpus.sharding import CorpusReader, Found, Items
from lorakiln.corpus.source_file import SourceFile
from lorakiln.corpus.sources import (
    SourceLocation,
    composed,
    is_readable,
    list_files,
    may_have_rows,
    names_above,
)
from lorakiln.formats import is_table
from lorakiln.schemas.records import Problem

log = logging.getLogger(__name__)


class Selection:
    """Holds the files and ids that the changed names stand for, and the stale files to retry."""

    def __init__(self, names: Sequence[str], known: Known, stale: Sequence[str] = ()) -> None:
        self._names, self._stale = names, stale
        self.retried: set[str] = set()
        """These files and folders are read only because they have stale documents."""
        self._sources: Sequence[SourceLocation] = ()
        self._unmatched: set[str] = set()
        self._unlistable: set[Problem] = set()
        self._known = known
        self._origin = known.origin
        self._files: set[str] = set()
        self._ids: set[str] = set()  # plain ones
        self._included: set[str] = set()
        self._found: set[str] = set()
        self._reads_lakehouse = False
        self._new: set[str] = set()  # found in a file from which the store doesn't have them

    @property
    def documents(self) -> set[str] | None:
        """Returns the ids that `read` looked for, or None if it read a whole table."""
        return None if self._has_table else self._files | self._ids | self._included

    @property
    def _has_table(self) -> bool:
        return self._reads_lakehouse or any(
            may_have_rows(name, self._sources[0].reading) for name in self._files
        )

    def covers(self, document: str, origin: str) -> bool:
        """Returns whether `read` looked for the document."""
        return origin in self._files or document in self._ids

    def include(self, documents: Iterable[str]) -> None:
        """Adds to `documents` the qualified ids of what was looked for."""
        self._included.update(documents)

    def read(self, reader: CorpusReader) -> Iterator[Found]:
        """Yields each file once. Its items must be taken before the next is."""
        sources, reading = self._sources, reader.recipe.reading
        above = {folder for name in self._files for folder in names_above(name)}
        yield from (each for each in self._unlistable if each.origin not in above)
        for found in reader.read(_named(sources, self._files)):
            yield found if isinstance(found, Problem) else (found[0], self._items(*found))
        for name in self._files:  # a file that is gone may have had a qualified id
            self.include(self._stored_ids(name))
        # A row that is new to its file may have moved, or have a rival, perhaps an erased one.
        new = self._new - self._files
        erased = {id for id in new if self._known.erased_versions(id) is not None}
        rivals = self._qualified_rivals(new)
        self._ids |= (
            {id for id in self._new if self._origin(id)} | {id for id, _ in rivals} | erased
        )
        homes = {*filter(None, map(self._origin, self._ids)), *(home for _, home in rivals)}
        for file in _named(sources, homes - self._files):
            yield file, self._items(file, read_file(file, reading), had_ids=True)
        if erased or self._ids - self._found:  # only the other tables can tell what became of them
            read = homes | self._files
            for each in self._listing:
                if isinstance(each, Problem):
                    yield from {each} - self._unlistable
                elif (each.table or is_table(each.name)) and each.name not in read:
                    yield each, self._items(each, read_file(each, reading))
        for name in sorted(self._unmatched - self._found):
            log.warning("passed over %r: neither the sources nor the store have it", name)

    def resolve(self, sources: Sequence[SourceLocation]) -> bool:
        """Works out what the names stand for. Returns False if that is a whole source.

        A name is taken in every sense that fits, since to read too much does no harm.
        """
        self._sources, unsure = sources, defaultdict[str, set[str]](set)
        for name in self._names:
            is_id = self._add_stored(name)
            paths = {path for source in sources for path in source.names_of(name)}
            tables = {source.table_holding(path) for source in sources for path in paths}
            if ("" in paths and not is_id) or "" in tables:
                return False
            for table in filter(None, tables):
                unsure.setdefault(composed(table), set())
            if any(map(self._is_file, paths)):
                self._files |= {path for path in paths if is_readable(path, sources[0].reading)}
            elif not is_id and not any(tables) and not self._is_ignored(paths):
                self._unmatched.add(name)
                for path in paths:
                    unsure[composed(path)].add(name)
        unknown = set(self._unmatched)
        self._add_below(unsure)
        rows = self._unmatched | {name for name in unknown if "/" not in name}  # or new rows' ids
        self._ids |= {name for name in rows if not name.startswith("s3://")}

        named = set(self._files)
        self._add_below({composed(name): set() for name in self._stale})
        self.retried = self._files.union(self._stale) - named
        return "" not in self._stale

    def _add_stored(self, name: str) -> bool:
        """Adds the stored documents that have this id, and returns whether there is any."""
        ids = {name, composed(name), unicodedata.normalize("NFD", name)}
        homes = {id: home for id in ids if (home := self._origin(id))}
        for id, home in homes.items():
            if f"/{home}/" in f"/{id.removeprefix('@')}/":
                self._files.add(home)  # a file's id, or a row's that says which table has it
            else:
                self._ids.add(id)
        return bool(homes) and not (self._files & set(homes) and _has_accents(name))

    def _is_file(self, path: str) -> bool:
        """Says whether the path is surely a file's, as the sources and the store spell it."""
        is_stored = self._origin(path) == path or bool(self._stored_ids(path))
        found = (s.find(path) for s in self._sources if is_readable(path, s.reading))
        is_there = any(file and not file.table for file in found)
        return (is_stored and is_there) if _has_accents(path) else (is_stored or is_there)

    def _is_ignored(self, paths: set[str]) -> bool:
        """Says whether they name a file that is there, and that no bake would read."""
        files = [(s, path) for s in self._sources for path in paths if "." in path and s.has(path)]
        return bool(files) and not any(source.find(path) for source, path in files)

    def _add_below(self, paths: dict[str, set[str]]) -> None:
        """Adds the files at or below the paths, listed or stored, and notes whose names matched."""
        if not paths:
            return
        found: list[tuple[str, Problem | None]] = [
            (each.origin, each) if isinstance(each, Problem) else (each.name, None)
            for each in self._listing
        ]
        found += [(origin, None) for origin in {row.origin for row in self._known.rows()}]
        for name, problem in found:
            for path in paths.keys() & names_above(composed(name)):
                self._unmatched -= paths[path]
                if problem:
                    self._unlistable.add(problem)
                else:
                    self._files.add(name)

    @cached_property
    def _listing(self) -> list[SourceFile | Problem]:
        return list_files(self._sources, warn=False)

    def _stored_ids(self, name: str) -> list[str]:
        """Returns the qualified ids under which the store has files of that name."""
        sources = self._sources
        has_reader = any(is_readable(name, source.reading) for source in sources)
        if not has_reader or (len(sources) == 1 and self._origin(name) == name):
            return []
        ids = (id for source in sources for id in source.file(name).qualified_ids(name))
        return [id for id in ids if self._origin(id) == name]

    def _qualified_rivals(self, ids: set[str]) -> list[tuple[str, str]]:
        """Returns the plain id and the table of each qualified row that has one of these."""
        rows = self._known.rows() if ids and self._has_table else ()
        qualified = (row for row in rows if row.document.startswith("@"))
        plain = ((row.document.partition(f"{row.origin}/")[2], row.origin) for row in qualified)
        return [(id, table) for id, table in plain if id in ids]

    def _items(self, file: SourceFile, items: Items, had_ids: bool = False) -> Items:
        self._reads_lakehouse |= bool(file.table) and file.name in self._files
        for item in items:
            if had_ids and not isinstance(item, Problem) and item.id.startswith(f"{file.name}/"):
                self._files.add(file.name)  # it has lost its id column, and any row may be meant
            if (id := item.document if isinstance(item, Problem) else item.id) is None:
                yield item
            elif self.covers(id, file.name):
                if file.name not in map(self._origin, (id, *file.qualified_ids(id))):
                    self._new.add(id)
                if id in self._new or id in self._ids or id in self._unmatched:
                    self._found.add(id)
                yield item


def _has_accents(name: str) -> bool:
    return not (unicodedata.is_normalized("NFC", name) and unicodedata.is_normalized("NFD", name))


def _named(sources: Sequence[SourceLocation], names: Iterable[str]) -> list[SourceFile]:
    found = (source.find(name) for name in sorted(names) for source in sources)
    return [*{file.uri: file for file in found if file}.values()]
