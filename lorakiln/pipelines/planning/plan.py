"""Works out what a bake must do, as a difference against the last snapshot. It writes nothing."""

import logging
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

from lorakiln.corpus.scan import Corpus, Version
from lorakiln.pipelines.options import BakeOptions
from lorakiln.pipelines.planning.baseline import Baseline
from lorakiln.schemas.errors import DamagedError
from lorakiln.schemas.keys import Keys
from lorakiln.schemas.records import File, ManifestRow, StoredAdapter, titled
from lorakiln.schemas.results import DocumentCounts
from lorakiln.schemas.snapshot import Part, Sums, added, part_number, tombstone_id, vector_id
from lorakiln.schemas.work import StageContext
from lorakiln.store.artefacts import adapter_name, augmentation_name
from lorakiln.store.parallel import in_parallel
from lorakiln.store.store import Store

Found = TypeVar("Found")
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


@dataclass(frozen=True)
class Plan:
    layout: Layout
    adapters: dict[str, StoredAdapter]
    """Those that the store has already, by text key, as is everything below."""
    quarantined: dict[str, str]
    """Those that failed before and aren't tried again, with the reasons."""
    lacking: int
    """How many adapters are still to be trained, by this bake and later ones."""
    train: list[str]
    augment: dict[str, int]
    """The passages that need an augmentation, each with a part that has its text."""
    embeddings: dict[str, File]
    """Where a passage's vector can be copied from."""
    damaged_files: set[str]
    """Damaged files, which must go before their names can be written again."""


def make_plan(
    store: Store, baseline: Baseline, layout: Layout, context: StageContext, options: BakeOptions
) -> Plan:
    keys, reading = context.keys, context.config.source
    wanted, adapter_keys = {}, set()
    for number, rows in layout.parts.items():
        for row in (row for row in rows if reading.bakes(row.document)):
            wanted[row.text_key] = number
            adapter_keys.add(row.adapter_key)
    adapters, quarantined, embeddings, lost_pairs = {}, {}, {}, []
    for row in (row for rows in baseline.documents.values() for row in rows):
        if (file := baseline.part(row).embeddings).uri in baseline.files:
            embeddings[row.text_key] = file
        if row.adapter_key not in adapter_keys:
            continue
        if row.adapter and row.adapter.file.uri not in baseline.damaged:
            adapters[row.text_key] = row.adapter
            if augmentation_name(row.augmentation_key) in baseline.damaged:
                lost_pairs.append(row.text_key)
        elif row.error and not options.retry_failed:
            quarantined[row.text_key] = row.error

    damaged_files = baseline.still_damaged()
    # No current manifest names an interrupted bake's adapters, or an undone edit's.
    unsettled = {k: keys.adapter(k) for k in wanted if k not in adapters and k not in quarantined}
    adapters |= _found(store, store.adapters.find, adapter_name, unsettled, damaged_files)
    lacking = [key for key in unsettled if key not in adapters]
    train = lacking[: options.max_passages]
    needed = {key: keys.augmentation(key) for key in (*train, *lost_pairs)}
    augmented = _found(store, store.augmentations.has, augmentation_name, needed, damaged_files)
    augment = {key: wanted[key] for key in needed if key not in augmented}
    return Plan(
        layout, adapters, quarantined, len(lacking), train, augment, embeddings, damaged_files
    )


def _found(
    store: Store,
    find: Callable[[str], Found | None],
    name: Callable[[str], str],
    keys: dict[str, str],
    damaged_files: set[str],
) -> dict[str, Found]:
    """Adds to `spoiled` what it finds damaged."""

    def sound(key: str) -> Found | None:
        try:
            return None if name(key) in damaged_files else find(key)
        except DamagedError:
            damaged_files.add(name(key))
            return None

    if not keys or not any(store.files.names(name("").partition("/")[0])):
        return {}
    results: Iterable[Found | None] = in_parallel(sound, keys.values())
    return {key: result for key, result in zip(keys, results, strict=True) if result}
