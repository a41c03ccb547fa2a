"""Tells from which source a stored document came, by the store's memory or else by inference."""

import logging
from collections import Counter, defaultdict
from collections.abc import Callable
from functools import cache, cached_property

from lorakiln.corpus.pairs import ORIGIN
from lorakiln.corpus.scan import Corpus
from lorakiln.corpus.sources import SourceLocation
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
        self._stored = baseline.store.sources.read()
        # If no source is where it was, the corpus has moved, as a checkout does between jobs.
        has_moved = self._given.keys().isdisjoint([*self._stored.documents, self._stored.rest])
        usable = SourceMap() if has_moved else self._stored
        self._known = {id: key for key, ids in usable.documents.items() for id in ids}
        self._rest = usable.rest

    def is_recorded(self, row: ManifestRow) -> bool:
        return self._recorded(row.document) != UNKNOWN

    def sources(self, row: ManifestRow) -> list[SourceLocation]:
        """Returns those of this bake's sources from which the document came, or may have come."""
        if row.origin == ORIGIN:
            return []
        if self.is_recorded(row):
            key = self._recorded(row.document)
        elif version := self._corpus.documents.get(row.document):
            key = short_hash(version.source)
        else:
            return self._inferred(row.origin)
        return [self._given[key]] if key in self._given else []

    def save(self) -> None:
        """Records the sources of the documents that were read, if any has changed."""
        corpus, rest = self._corpus, self._rest
        read = {short_hash(id): v.source for id, v in corpus.documents.items() if v.source}
        keys = {name: short_hash(name) for name in {*read.values()}}
        known = dict(self._known)
        if read and not corpus.selection:
            unread = self._baseline.documents.keys() - corpus.documents.keys()
            known |= {short_hash(id): self._recorded(id) for id in unread}
            rest = keys[Counter(read.values()).most_common(1)[0][0]]
        known |= {document: keys[name] for document, name in read.items()}
        documents = defaultdict(list, {key: list[str]() for key in self._given})
        for document, key in sorted(item for item in known.items() if item[1] != rest):
            documents[key].append(document)
        if (new := SourceMap(documents=documents, rest=rest)) != self._stored:
            self._baseline.store.sources.put(new)

    def try_saving(self) -> None:
        """Saves for a bake that has nothing else to write, and so needs no write access."""
        try:
            self.save()
        except LorakilnError as error:
            log.warning("the store doesn't record where its documents come from: %s", error)

    def _recorded(self, document: str) -> str:
        return self._known.get(short_hash(document), self._rest) if self._known else self._rest

    @cached_property
    def _inferred(self) -> Callable[[str], list[SourceLocation]]:
        return cache(Inference(self._baseline, list(self._given.values())).sources)
