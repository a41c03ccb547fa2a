"""Tells from which source a stored document came, by the store's memory or else by inference."""

import logging
from collections import Counter, defaultdict
from functools import cached_property

from lorakiln.corpus.pairs import ORIGIN
from lorakiln.corpus.scan import Corpus
from lorakiln.corpus.sources import SourceLocation, names_above
from lorakiln.pipelines.planning.baseline import Baseline
from lorakiln.pipelines.planning.inference import Inference
from lorakiln.schemas.errors import LorakilnError
from lorakiln.schemas.records import ManifestRow
from lorakiln.store.sources import UNKNOWN, SourceMap, short_hash

log = logging.getLogger(__name__)


class Provenance:
    def __init__(self, baseline: Baseline, corpus: Corpus) -> None:
        self._baseline, self._corpus = baseline, corpus
        self._given = {short_hash(source.name): source for source in corpus.sources}
        self._stored = stored = baseline.sources
        self._known = {id: key for key, ids in stored.documents.items() for id in ids}
        self._new = self._given.keys() - stored.current()
        above = (name for source in corpus.sources for name in names_above(source.name))
        self._above = set(map(short_hash, above))

    def recorded(self, document: str) -> str:
        """Returns the key of the source that it last came from, or UNKNOWN."""
        rest = self._stored.rest
        return self._known.get(short_hash(document), rest) if self._known else rest

    def is_recorded(self, row: ManifestRow) -> bool:
        """If every source is new, the corpus has moved, as a checkout does between jobs."""
        key = self.recorded(row.document)
        return key in self._given or (key != UNKNOWN and len(self._new) < len(self._given))

    def may_have_left(self, row: ManifestRow) -> bool:
        """Says whether the document's source isn't known to be one of this bake's."""
        return row.origin != ORIGIN and self.recorded(row.document) not in self._given

    def is_left_out(self, row: ManifestRow) -> bool:
        """Says whether a document goes because its source isn't named, or not by its old name."""
        wanted = all(source.reading.wants(row.origin) for source in self._corpus.sources)
        if not (wanted and self.may_have_left(row)):
            return False
        return self.recorded(row.document) != UNKNOWN or self._inference.is_foreign(row.origin)

    def may_have_moved(self, key: str) -> bool:
        """Says whether a new source may be this one. A folder or file inside it is only a part."""
        return bool(self._new) and key != UNKNOWN and key not in self._above

    def sources(self, row: ManifestRow) -> list[SourceLocation]:
        """Returns those of this bake's sources from which the document came, or may have come."""
        if row.origin == ORIGIN:
            return []
        if self.is_recorded(row):
            key = self.recorded(row.document)
        elif version := self._corpus.documents.get(row.document):
            key = short_hash(version.source)
        else:
            return self._inference.sources(row.origin)
        return [self._given[key]] if key in self._given else []

    def save(self) -> None:
        """Records the sources of the documents that were read, if any has changed."""
        corpus, rest = self._corpus, self._stored.rest
        if corpus.selection and self._stored.current() - self._given.keys():
            return  # only a full scan can tell what became of the others
        read = {short_hash(id): v.source for id, v in corpus.documents.items() if v.source}
        keys = {name: short_hash(name) for name in {*read.values()}}
        known = dict(self._known)
        if read and not corpus.selection:
            unread = self._baseline.documents.keys() - corpus.documents.keys()
            known |= {short_hash(id): self.recorded(id) for id in unread}
            heirs = self._heirs()
            known = {id: heirs.get(key, key) for id, key in known.items()}
            rest = keys[Counter(read.values()).most_common(1)[0][0]]
        known |= {document: keys[name] for document, name in read.items()}
        documents = defaultdict(list, {key: list[str]() for key in self._given})
        for document, key in sorted(item for item in known.items() if item[1] != rest):
            documents[key].append(document)
        new = SourceMap(documents=documents, rest=rest, given=sorted(self._given))
        if new != self._stored:
            self._baseline.store.sources.put(new)

    def try_saving(self) -> None:
        """Saves for a bake that has nothing else to write, and so needs no write access."""
        try:
            self.save()
        except LorakilnError as error:
            log.warning("the store doesn't record where its documents come from: %s", error)

    def _heirs(self) -> dict[str, str]:
        """Returns for each source that has moved the new one that has most of its documents."""
        stored = self._baseline.documents if self._new else ()
        read = ((id, v.source) for id, v in self._corpus.documents.items() if id in stored)
        moves = Counter((self.recorded(id), source) for id, source in read).most_common()
        return {
            old: short_hash(source)
            for (old, source), _ in reversed(moves)
            if old != UNKNOWN and old not in self._given and short_hash(source) in self._new
        }

    @cached_property
    def _inference(self) -> Inference:
        return Inference(self._baseline, list(self._given.values()))
