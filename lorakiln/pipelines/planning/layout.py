"""Works out which passages the next snapshot has, and in which of its parts."""

from collections.abc import Collection, Iterable
from dataclasses import replace
from itertools import chain
from typing import NamedTuple

from lorakiln.corpus.scan import Corpus
from lorakiln.corpus.scratch import batches
from lorakiln.pipelines.baseline import Baseline
from lorakiln.pipelines.options import BakeOptions
from lorakiln.pipelines.pins import with_augmenter
from lorakiln.pipelines.planning.changes import Changes, TextKeys
from lorakiln.pipelines.planning.erased import erased_documents
from lorakiln.pipelines.planning.healing import healed_passages
from lorakiln.pipelines.planning.imports import Imports
from lorakiln.pipelines.rows import RowTable
from lorakiln.progress import part_by_part
from lorakiln.schemas.keys import Keys
from lorakiln.schemas.records import ManifestRow, Passage
from lorakiln.schemas.results import DocumentCounts
from lorakiln.schemas.snapshot import Part, added, part_number, vector_id
from lorakiln.schemas.work import StageContext
from lorakiln.store.parts import keywords_name

PART_PASSAGES = 1024
_USUAL_CHARACTERS = 700
_FEW_DOCUMENTS = 100


class Place(NamedTuple):
    part: int
    characters: float


class Layout:
    def __init__(
        self, baseline: Baseline, corpus: Corpus, context: StageContext, options: BakeOptions
    ) -> None:
        self._baseline, self._spool, old = baseline, corpus.spool, baseline.documents
        baseline.open(_concerned(baseline, corpus, context, options))
        erased = erased_documents(baseline, corpus, options.dry_run)
        if len(baseline.opened) < len(baseline.parts):
            read = (item for item in corpus.documents.items() if item[0] not in erased)
            growth = sum(len(each.text_keys) - len(old.get(id, ())) for id, each in read)
            stored = added(part.sums for part in baseline.parts).passages
            if stored + growth > PART_PASSAGES * len(baseline.parts):  # it may be time to double
                baseline.open(range(len(baseline.parts)))

        self.unopened = {n: p for n, p in enumerate(baseline.parts) if n not in baseline.opened}
        self.changes = Changes(baseline, corpus, erased, context.config)
        self.versions = self.changes.versions
        context = replace(context, healed=healed_passages(baseline, context, options.retry_failed))
        text_keys = TextKeys(self.versions)
        self.imports = Imports(baseline, corpus, context, options, text_keys, self.passages)
        self.context = replace(context, imported=self.imports.keys)
        baking = (keys for id, keys in text_keys.items() if context.config.source.bakes(id))
        if any(key not in self.imports.keys for key in chain.from_iterable(baking)):
            self.context = with_augmenter(self.context, baseline.snapshot)
        self.counts = self._count(corpus)

        self.part_count, self._usual_size = self._measure()
        self.untouched = self.unopened | self._settled(options)
        """Has the parts that stay as they are."""
        self.elsewhere = added(part.sums for part in self.untouched.values())
        self.parts = [n for n in range(self.part_count) if n not in self.untouched]
        self.table = RowTable()
        """Has the next manifests of `parts`, with every row still unbaked."""
        keys = self.context.keys
        for number in part_by_part("planning the manifests", self.parts):
            self._assign_rows(number, keys)

    def passages(self, documents: Collection[str]) -> list[Passage]:
        """Returns the documents' passages in the order of a part, from the scan or the store."""
        carried = self._baseline.passages(self.versions.carried.among(documents))
        read = self._spool.passages(id for id in documents if id not in carried)
        return sorted(chain(read, *carried.values()), key=lambda p: (p.document, p.position))

    def sample(self, text_keys: Collection[str]) -> list[Passage]:
        """Returns the passages with these keys, from each document that has them."""
        documents = {row.document for row in self.table.having("text_key", text_keys)}
        groups = map(self.passages, batches(sorted(documents), _FEW_DOCUMENTS))
        return [passage for passage in chain.from_iterable(groups) if passage.key in text_keys]

    def places(self, text_keys: Iterable[str]) -> dict[str, Place]:
        """Finds each passage. One that wasn't read counts as being of the average size."""
        found = self.table.places(text_keys)
        return {key: Place(part, size or self._usual_size) for key, part, size in found}

    def _count(self, corpus: Corpus) -> DocumentCounts:
        changes, unopened = self.changes, added(part.sums for part in self.unopened.values())
        return DocumentCounts(
            added=len(self.versions) - len(self.versions.carried) - changes.reread,
            changed=changes.changed,
            removed=len(changes.removed),
            unchanged=changes.reread - changes.changed + changes.skipped + unopened.documents,
            failed=corpus.failures.by_file.total(),
        )

    def _measure(self) -> tuple[int, float]:
        """Returns the next snapshot's number of parts, and the mean size of what was read."""
        count, passages, read, characters = max(1, len(self._baseline.parts)), 0, 0, 0
        for version in self.versions.values():
            passages += len(version.text_keys)
            read, characters = read + len(version.sizes), characters + sum(version.sizes)
        while count * PART_PASSAGES < passages and not self.unopened:
            count *= 2
        return count, characters / read if read else _USUAL_CHARACTERS

    def _settled(self, options: BakeOptions) -> dict[int, Part]:
        """Returns the opened parts whose documents are unchanged, and have no work left."""
        baseline, last, config = self._baseline, self._baseline.snapshot, self.context.config
        may_keep = (
            last
            and last.has(recipe=config.recipe, fingerprints=self.context.fingerprints)
            and self.part_count == len(last.parts)
            and self.imports.keys == self.imports.stored
            and not (baseline.notes or options.retry_failed or options.gate)
            # A unit of several passages depends on what other parts have, or have in quarantine.
            and (
                config.train.scope == "passage"
                or (config.train.scope == "document" and not last.failed)
            )
        )
        same = {n: baseline.parts[n] for n in (self.changes.same_parts if may_keep else ())}
        return {
            number: part
            for number, part in same.items()
            if not (part.sums.waiting or part.sums.failed)
            and part.keywords.uri == keywords_name(part.passages.uri)
        }

    def _assign_rows(self, number: int, keys: Keys) -> None:
        rows, sizes = list[ManifestRow](), list[int]()
        for document, version in sorted(self.versions.part(number, self.part_count).items()):
            sizes += version.sizes or [0] * len(version.text_keys)
            for position, key in enumerate(version.text_keys):
                row = ManifestRow(
                    document=document,
                    document_hash=version.hash,
                    origin=version.origin,
                    position=position,
                    vector_id=vector_id(number, len(rows)),
                    text_key=key,
                    augmentation_key=keys.augmentation(key),
                    adapter_key=keys.adapter(key),
                    state="unbaked",
                    adapter=None,
                    error=None,
                    metadata=version.metadata,
                    imported=key in self.imports.keys,
                )
                rows.append(row)
        self.table.add(number, rows, sizes)


def _concerned(
    baseline: Baseline, corpus: Corpus, context: StageContext, options: BakeOptions
) -> set[int]:
    """Returns the parts that may change: the named documents', and those with work left."""
    parts, last, config = baseline.parts, baseline.snapshot, context.config
    named = corpus.selection.documents if corpus.selection else None
    is_same = last and last.has(recipe=config.recipe, fingerprints=context.fingerprints)
    may_import = options.augmentations is not None or options.drop_augmentations
    if named is None or config.train.scope == "corpus" or not is_same or may_import:
        return set(range(len(parts)))
    may_heal = bool(config.augment.endpoint)  # in any part, with failures or not
    return {part_number(document, len(parts)) for document in named} | {
        number
        for number, part in enumerate(parts)
        if (part.sums.waiting and options.max_passages != 0)
        or (options.retry_failed and (part.sums.failed or may_heal))
    }
