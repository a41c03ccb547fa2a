"""Works out which passages the next snapshot has, and in which of its parts."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from itertools import chain
from statistics import fmean

from lorakiln.corpus.scan import Corpus, Version
from lorakiln.pipelines.baseline import Baseline
from lorakiln.pipelines.options import BakeOptions
from lorakiln.pipelines.pins import with_augmenter
from lorakiln.pipelines.planning.erased import without_erased
from lorakiln.pipelines.planning.healing import healed_passages
from lorakiln.pipelines.planning.imports import Imports
from lorakiln.schemas.records import ManifestRow, Passage
from lorakiln.schemas.results import DocumentCounts
from lorakiln.schemas.snapshot import added, part_number, vector_id
from lorakiln.schemas.work import StageContext

PART_PASSAGES = 1024
_USUAL_CHARACTERS = 700


class Layout:
    def __init__(
        self, baseline: Baseline, corpus: Corpus, context: StageContext, options: BakeOptions
    ) -> None:
        self._baseline, self._spool, old = baseline, corpus.spool, baseline.documents
        baseline.open(_concerned(baseline, corpus, context, options))
        read = without_erased(baseline, corpus, options.dry_run)
        self._text_keys: dict[str, list[str]] = defaultdict(list)
        self._characters: dict[str, int] = {}
        for passage in corpus.spool.passages(read):
            self._text_keys[passage.document].append(key := passage.key)
            self._characters[key] = len(passage.titled)
        growth = sum(len(self._text_keys[id]) - len(old.get(id, ())) for id in read)
        stored = added(part.sums for part in baseline.parts).passages
        if stored + growth > PART_PASSAGES * len(baseline.parts):  # it may be time to double them
            baseline.open(range(len(baseline.parts)))

        self.untouched = {n: p for n, p in enumerate(baseline.parts) if n not in baseline.opened}
        """Has the parts that stay as they are, and weren't even read."""
        self.elsewhere = added(part.sums for part in self.untouched.values())
        self._carried = {
            document: Version(row.document_hash, row.origin, row.metadata)
            for document, (row, *_) in old.items()
            if document not in corpus.documents
            and not corpus.has_lost(document, row.origin)
            and baseline.part(row).passages.uri in baseline.files
        }
        """Has the documents that weren't read, or couldn't be, and stay as they are stored."""
        self._text_keys |= {id: [row.text_key for row in old[id]] for id in self._carried}
        self.versions = read | self._carried
        """Has the documents of `parts`."""
        context = replace(context, healed=healed_passages(baseline, context, options.retry_failed))
        text_keys = {id: self._text_keys[id] for id in self.versions}
        self.imports = Imports(baseline, corpus, context, options, text_keys, self.passages)
        self.context = replace(context, imported=self.imports.keys)
        baking = (keys for id, keys in text_keys.items() if context.config.source.bakes(id))
        if any(key not in self.imports.keys for key in chain.from_iterable(baking)):
            self.context = with_augmenter(self.context, baseline.snapshot)
        self.counts = self._count(corpus, read)
        self.parts = self._assign_rows()
        """Has the other parts' next manifests, by number, with every row still unbaked."""

    def rows(self) -> Iterator[ManifestRow]:
        return chain.from_iterable(self.parts.values())

    def passages(self, documents: Collection[str]) -> list[Passage]:
        """Returns the documents' passages in the order of a part, from the scan or the store."""
        carried = self._baseline.passages(id for id in documents if id in self._carried)
        read = self._spool.passages(id for id in documents if id not in self._carried)
        return sorted(chain(read, *carried.values()), key=lambda p: (p.document, p.position))

    def kilocharacters(self, text_keys: Iterable[str]) -> float:
        """Sums the passages' lengths, in thousands. One that wasn't read counts as average."""
        usual = fmean(self._characters.values()) if self._characters else _USUAL_CHARACTERS
        return sum(self._characters.get(key, usual) for key in text_keys) / 1000

    def is_recut(self, document: str) -> bool:
        """Says whether a stored document's text, under the same settings, gives other passages."""
        last, config = self._baseline.snapshot, self.context.config
        rows = self._baseline.documents[document]
        return (
            last is not None
            and self.versions[document].hash == rows[0].document_hash
            and self._text_keys[document] != [row.text_key for row in rows]
            and (last.recipe.chunking, last.recipe.source) == (config.chunking, config.source)
        )

    def _count(self, corpus: Corpus, read: dict[str, Version]) -> DocumentCounts:
        old = self._baseline.documents
        known = read.keys() & old.keys()
        changed = sum(read[id].differs_from(old[id][0]) or self.is_recut(id) for id in known)
        unread = sum(corpus.was_skipped(id, each.origin) for id, each in self._carried.items())
        return DocumentCounts(
            added=len(read) - len(known),
            changed=changed,
            removed=len(old.keys() - self.versions.keys()),
            unchanged=len(known) - changed + unread + self.elsewhere.documents,
            failed=corpus.failures.by_file.total(),
        )

    def _assign_rows(self) -> dict[int, list[ManifestRow]]:
        count, keys = max(1, len(self._baseline.parts)), self.context.keys
        passages = sum(map(len, self._text_keys.values()))
        while count * PART_PASSAGES < passages and not self.untouched:
            count *= 2
        parts = {n: list[ManifestRow]() for n in range(count) if n not in self.untouched}
        for document, version in sorted(self.versions.items()):
            number = part_number(document, count)
            for position, key in enumerate(self._text_keys[document]):
                row = ManifestRow(
                    document=document,
                    document_hash=version.hash,
                    origin=version.origin,
                    position=position,
                    vector_id=vector_id(number, len(parts[number])),
                    text_key=key,
                    augmentation_key=keys.augmentation(key),
                    adapter_key=keys.adapter(key),
                    state="unbaked",
                    adapter=None,
                    error=None,
                    metadata=version.metadata,
                    imported=key in self.imports.keys,
                )
                parts[number].append(row)
        return parts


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
