"""Which documents the next snapshot has, and where in its parts each passage lies."""

import logging
from dataclasses import dataclass
from functools import cached_property

from lorakiln.corpus.scan import Corpus, Version
from lorakiln.pipelines.options import BakeOptions
from lorakiln.pipelines.planning.baseline import Baseline
from lorakiln.schemas.keys import Keys
from lorakiln.schemas.records import ManifestRow, titled
from lorakiln.schemas.results import DocumentCounts
from lorakiln.schemas.snapshot import Part, part_number, tombstone_id, vector_id
from lorakiln.schemas.totals import Sums, added
from lorakiln.schemas.work import StageContext

log = logging.getLogger(__name__)

PART_PASSAGES = 1024


@dataclass(frozen=True)
class Layout:
    counts: DocumentCounts
    versions: dict[str, Version]
    """The documents of `parts`."""
    parts: dict[int, list[ManifestRow]]
    """The next manifests, by number, with every row still unbaked."""
    untouched: dict[int, Part]
    """The other parts, which weren't even read."""
    carried: set[str]
    """The documents that weren't read, or couldn't be, and stay as the store has them."""
    characters: dict[str, int]
    """By text key, for the passages that were read."""

    @cached_property
    def elsewhere(self) -> Sums:
        return added(part.sums for part in self.untouched.values() if part.sums)


def lay_out(
    baseline: Baseline, corpus: Corpus, context: StageContext, options: BakeOptions
) -> Layout:
    read = _without_erased(baseline, corpus)
    baseline.open(_concerned(baseline, corpus, context, options))
    layout = _lay_out(baseline, corpus, read, context.keys)
    passages = layout.elsewhere.passages + sum(map(len, layout.parts.values()))
    if layout.untouched and passages > PART_PASSAGES * len(baseline.parts):  # time to double them
        baseline.open(layout.untouched)
        return _lay_out(baseline, corpus, read, context.keys)
    return layout


def _concerned(
    baseline: Baseline, corpus: Corpus, context: StageContext, options: BakeOptions
) -> set[int]:
    """Returns the parts that may change: the named documents', and those with work left."""
    parts, previous = baseline.parts, baseline.snapshot
    named = corpus.selection.documents if corpus.selection else None
    now = (context.config.recipe, context.fingerprints)
    if named is None or previous is None or (previous.recipe, previous.fingerprints) != now:
        return set(range(len(parts)))
    return {part_number(document, len(parts)) for document in named} | {
        number
        for number, part in enumerate(parts)
        if part.sums is None
        or (part.sums.waiting and options.max_passages != 0)
        or (part.sums.failed and options.retry_failed)
    }


def _lay_out(baseline: Baseline, corpus: Corpus, read: dict[str, Version], keys: Keys) -> Layout:
    old = baseline.documents
    untouched = {n: part for n, part in enumerate(baseline.parts) if n not in baseline.opened}
    carried = {
        document: Version(row.document_hash, row.origin, row.metadata)
        for document, (row, *_) in old.items()
        if document not in corpus.documents
        and not corpus.has_lost(document, row.origin)
        and baseline.part(row).passages.uri in baseline.files
    }
    text_keys = {document: [row.text_key for row in old[document]] for document in carried}
    characters = {}
    for passage in corpus.spool.passages(read):
        text_keys.setdefault(passage.document, []).append(key := passage.key)
        characters[key] = len(titled(passage.title, passage.text))

    new = len(read.keys() - old.keys())
    changed = sum(d in old and v.differs_from(old[d][0]) for d, v in read.items())
    unread = sum(corpus.was_skipped(d, version.origin) for d, version in carried.items())
    unread += sum(part.sums.documents for part in untouched.values() if part.sums)
    counts = DocumentCounts(
        added=new,
        changed=changed,
        removed=len(old.keys() - text_keys.keys()),
        unchanged=len(read) - new - changed + unread,
        failed=corpus.failures,
    )
    versions = read | carried
    count, passages = max(1, len(baseline.parts)), sum(map(len, text_keys.values()))
    while count * PART_PASSAGES < passages and not untouched:
        count *= 2
    parts: dict[int, list[ManifestRow]] = {n: [] for n in range(count) if n not in untouched}
    _assign_rows(versions, text_keys, keys, parts, count)
    return Layout(counts, versions, parts, untouched, set(carried), characters)


def _without_erased(baseline: Baseline, corpus: Corpus) -> dict[str, Version]:
    tombstones = baseline.snapshot.tombstones if baseline.snapshot else []
    ids = {tombstone.id for tombstone in tombstones}
    hashes = {version for tombstone in tombstones for version in tombstone.versions}
    read = dict(corpus.documents)
    for document, version in corpus.documents.items() if tombstones else ():
        if version.hash in hashes or tombstone_id(document) in ids:
            log.warning("skipped %s: it was erased, under this id or another", document)
            del read[document]
    return read


def _assign_rows(
    versions: dict[str, Version],
    text_keys: dict[str, list[str]],
    keys: Keys,
    parts: dict[int, list[ManifestRow]],
    count: int,
) -> None:
    for document in sorted(versions):
        number = part_number(document, count)
        for position, key in enumerate(text_keys[document]):
            row = ManifestRow(
                document=document,
                document_hash=versions[document].hash,
                origin=versions[document].origin,
                position=position,
                vector_id=vector_id(number, len(parts[number])),
                text_key=key,
                augmentation_key=keys.augmentation(key),
                adapter_key=keys.adapter(key),
                state="unbaked",
                adapter=None,
                error=None,
                metadata=versions[document].metadata,
            )
            parts[number].append(row)
