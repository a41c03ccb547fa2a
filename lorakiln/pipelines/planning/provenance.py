"""Tells from which source a stored document came, and records that for the next bake."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping

from lorakiln.corpus.pairs import ORIGIN
from lorakiln.corpus.scan import Corpus
from lorakiln.corpus.sources import names_above
from lorakiln.corpus.spool import Version
from lorakiln.corpus.unchanged import seal
from lorakiln.pipelines.baseline import Baseline
from lorakiln.schemas.config import Recipe
from lorakiln.schemas.records import ManifestRow
from lorakiln.store.sources import UNKNOWN, SourceMap, short_hash


class Provenance:
    """Knows each source by a key, which is the short hash of its full name."""

    def __init__(self, baseline: Baseline, corpus: Corpus) -> None:
        self._baseline, self._corpus, self._stored = baseline, corpus, baseline.sources
        self.given = {short_hash(source.name): source for source in corpus.sources}
        self._known = {id: key for key, ids in self._stored.documents.items() for id in ids}
        self._new = self.given.keys() - self._stored.given
        above = (name for source in corpus.sources for name in names_above(source.name))
        self._above = set(map(short_hash, above))

    def recorded(self, document: str) -> str:
        """Returns the key of the source that it last came from, or UNKNOWN."""
        rest = self._stored.rest
        return self._known.get(short_hash(document), rest) if self._known else rest

    def may_have_left(self, row: ManifestRow) -> bool:
        """Says whether the document's source isn't known to be one of this bake's."""
        return row.origin != ORIGIN and self.recorded(row.document) not in self.given

    def may_have_moved(self, key: str) -> bool:
        """Says whether a new source may be this one. A folder or file inside it is only a part."""
        return bool(self._new) and key != UNKNOWN and key not in self._above

    def next_map(self, unread: Iterable[str]) -> SourceMap:
        """Returns the stored map, with the sources of the documents that were read."""
        corpus, rest = self._corpus, self._stored.rest
        if corpus.selection and set(self._stored.given) - self.given.keys():
            return self._stored  # only a full scan can tell what became of the others
        keys, known = {name: short_hash(name) for name in corpus.by_source}, dict(self._known)
        if keys and not corpus.selection:
            rest, heirs = keys[corpus.by_source.most_common(1)[0][0]], self._heirs()
            lost = ((id, self.recorded(id)) for id in unread)
            known |= {short_hash(id): key for id, key in lost if heirs.get(key, key) != rest}
            known = {id: heirs.get(key, key) for id, key in known.items()}
        for document, name in self._read() if known or set(keys.values()) - {rest} else ():
            if keys[name] == rest:
                known.pop(short_hash(document), None)
            else:
                known[short_hash(document)] = keys[name]
        documents = defaultdict(list, {key: list[str]() for key in self.given})
        for document, key in sorted(item for item in known.items() if item[1] != rest):
            documents[key].append(document)
        return SourceMap(documents=documents, rest=rest, given=sorted(self.given))

    def seals(self, versions: Mapping[str, Version], recipe: Recipe) -> dict[str, str]:
        """Returns the tables' seals. One that wasn't read whole keeps its last."""
        corpus, known = self._corpus, self._baseline.known(recipe)
        keys = {short_hash(table.uri) for table in corpus.tables}
        seals = {k: v for k, v in self._stored.tables.items() if corpus.selection or k in keys}
        for table in () if corpus.held_back else corpus.whole_tables():
            own = (
                (id, v.hash, v.metadata)
                for id, v in versions.items()
                if (v.source or corpus.unchanged.get(v.origin), v.origin)
                == (table.source, table.name)
            )
            seals[short_hash(table.uri)] = seal(table, known, own)
        return seals

    def is_in_table(self, row: ManifestRow) -> bool:
        """Says whether it was read from a loose file that is now part of a table."""
        tables = (table for table in self._corpus.tables if table.holds(row.origin))
        return any(short_hash(table.source) == self.recorded(row.document) for table in tables)

    def _read(self) -> Iterator[tuple[str, str]]:
        """Yields each document that was read, or is in an unchanged table, with its source."""
        corpus = self._corpus
        yield from ((id, each.source) for id, each in corpus.documents.items() if each.source)
        for row in self._baseline.documents.first_rows() if corpus.unchanged else ():
            if source := corpus.unchanged.get(row.origin):
                yield row.document, source

    def _heirs(self) -> dict[str, str]:
        """Returns for each source that has moved the new one that has most of its documents."""
        stored = self._baseline.documents
        documents = self._corpus.documents.items() if stored and self._new else ()
        read = ((id, version.source) for id, version in documents if id in stored)
        moves = Counter((self.recorded(id), source) for id, source in read).most_common()
        return {
            old: short_hash(source)
            for (old, source), _ in reversed(moves)
            if old != UNKNOWN and old not in self.given and short_hash(source) in self._new
        }
