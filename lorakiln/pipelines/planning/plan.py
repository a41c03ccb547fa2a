"""Works out what a bake must do, as a difference against the last snapshot. It writes nothing."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, chain
from typing import TypeVar

from lorakiln.corpus.scan import Corpus, Version
from lorakiln.pipelines.options import BakeOptions
from lorakiln.pipelines.planning.baseline import Baseline
from lorakiln.pipelines.planning.erased import without_erased
from lorakiln.pipelines.planning.rereading import reread
from lorakiln.pipelines.planning.units import Units
from lorakiln.schemas.errors import DamagedError
from lorakiln.schemas.keys import Keys
from lorakiln.schemas.records import File, ManifestRow, StoredAdapter
from lorakiln.schemas.results import DocumentCounts
from lorakiln.schemas.snapshot import (
    Part,
    Sums,
    added,
    part_and_row,
    part_number,
    vector_id,
)
from lorakiln.schemas.work import StageContext, Unit
from lorakiln.store.artefacts import adapter_name, augmentation_name
from lorakiln.store.parallel import in_parallel
from lorakiln.store.store import Store

Found = TypeVar("Found")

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
    titles: dict[str, str]
    """Likewise, in the scope `document` alone."""
    reread: set[str]
    """The documents that have changed only because they are now read differently."""

    @cached_property
    def elsewhere(self) -> Sums:
        return added(part.sums for part in self.untouched.values() if part.sums)


def lay_out(
    baseline: Baseline, corpus: Corpus, context: StageContext, options: BakeOptions
) -> Layout:
    baseline.open(_concerned(baseline, corpus, context, options))
    read = without_erased(baseline, corpus, options.dry_run)
    layout = _lay_out(baseline, corpus, read, context)
    passages = layout.elsewhere.passages + sum(map(len, layout.parts.values()))
    if layout.untouched and passages > PART_PASSAGES * len(baseline.parts):  # time to double them
        baseline.open(layout.untouched)
        return _lay_out(baseline, corpus, read, context)
    return layout


def _concerned(
    baseline: Baseline, corpus: Corpus, context: StageContext, options: BakeOptions
) -> set[int]:
    """Returns the parts that may change: the named documents', and those with work left."""
    parts, previous = baseline.parts, baseline.snapshot
    named = corpus.selection.documents if corpus.selection else None
    now = (context.config.recipe, context.fingerprints)
    is_whole = named is None or context.config.train.scope == "corpus"
    if is_whole or previous is None or (previous.recipe, previous.fingerprints) != now:
        return set(range(len(parts)))
    may_heal = bool(context.config.augment.endpoint)  # in any part, with failures or not
    return {part_number(document, len(parts)) for document in named or ()} | {
        number
        for number, part in enumerate(parts)
        if part.sums is None
        or (part.sums.waiting and options.max_passages != 0)
        or (options.retry_failed and (part.sums.failed or may_heal))
    }


def _lay_out(
    baseline: Baseline, corpus: Corpus, read: dict[str, Version], context: StageContext
) -> Layout:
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
    characters, titles = {}, {}
    for passage in corpus.spool.passages(read):
        text_keys.setdefault(passage.document, []).append(key := passage.key)
        characters[key] = len(passage.titled)
        if context.config.train.scope == "document":
            titles[key] = passage.title

    new = len(read.keys() - old.keys())
    anew = reread(baseline, read, text_keys, context.config.recipe)
    changed = sum(d in anew or (d in old and v.differs_from(old[d][0])) for d, v in read.items())
    unread = sum(corpus.was_skipped(d, version.origin) for d, version in carried.items())
    unread += sum(part.sums.documents for part in untouched.values() if part.sums)
    counts = DocumentCounts(
        added=new,
        changed=changed,
        removed=len(old.keys() - text_keys.keys()),
        unchanged=len(read) - new - changed + unread,
        failed=corpus.failures.by_file.total(),
    )
    versions = read | carried
    count, passages = max(1, len(baseline.parts)), sum(map(len, text_keys.values()))
    while count * PART_PASSAGES < passages and not untouched:
        count *= 2
    parts: dict[int, list[ManifestRow]] = {n: [] for n in range(count) if n not in untouched}
    _assign_rows(versions, text_keys, context.keys, parts, count)
    return Layout(counts, versions, parts, untouched, set(carried), characters, titles, anew)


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
    units: Units
    adapters: dict[str, StoredAdapter]
    """Those that the store has already, by their unit's key. All else below is by text key."""
    quarantined: dict[str, str]
    """Those that failed before and aren't tried again, with the reasons."""
    reused: int
    lacking: int
    """So many passages have their adapter, and so many await it from this bake or a later one."""
    train: list[Unit]
    augment: dict[str, int]
    """The passages that need an augmentation, each with a part that has its text."""
    embeddings: dict[str, File]
    """Where a passage's vector can be copied from."""
    damaged_files: set[str]
    """Damaged files, which must go before their names can be written again."""

    @cached_property
    def passages_to_train(self) -> list[str]:
        return [key for unit in self.train for key in unit.passages]


def make_plan(
    store: Store,
    baseline: Baseline,
    layout: Layout,
    context: StageContext,
    options: BakeOptions,
    choose: Callable[[list[Unit]], list[Unit]],
) -> Plan:
    """`choose` picks the units that are worth training, and puts them in order."""
    keys, bakes = context.keys, context.config.source.bakes
    rows = [row for part in layout.parts.values() for row in part if bakes(row.document)]
    old = [row for document in baseline.documents.values() for row in document]
    errors = {} if options.retry_failed else {r.adapter_key: r.error for r in old if r.error}
    quarantined = {row.text_key: error for row in rows if (error := errors.get(row.adapter_key))}
    units = Units(
        rows, context.config.train, _titles(store, baseline, layout, context), quarantined
    )
    wanted = {unit.key: unit for unit in map(units.of, rows) if unit.key not in quarantined}

    stored = {r.adapter_key: r.adapter for r in old if r.adapter}
    sound = {key: each for key, each in stored.items() if each.file.uri not in baseline.damaged}
    adapter_keys = {key: keys.adapter(key, unit.passages) for key, unit in wanted.items()}
    adapters = {key: sound[own] for key, own in adapter_keys.items() if own in sound}
    lost_pairs = [
        text_key
        for key in (adapters if baseline.damaged else ())
        for text_key in wanted[key].passages
        if augmentation_name(keys.augmentation(text_key)) in baseline.damaged
    ]
    damaged_files = baseline.still_damaged()
    # No current manifest names an interrupted bake's adapters, or an undone edit's.
    unsettled = {key: own for key, own in adapter_keys.items() if key not in adapters}
    adapters |= _found(store, store.adapters.find, adapter_name, unsettled, damaged_files)
    lacking = [wanted[key] for key in unsettled if key not in adapters]
    train = _first(choose(lacking), options.max_passages)

    parts = {row.text_key: part_and_row(row.vector_id)[0] for row in rows}
    passages = chain(*(unit.passages for unit in train), lost_pairs)
    needed = {key: keys.augmentation(key) for key in passages}
    augmented = _found(store, store.augmentations.has, augmentation_name, needed, damaged_files)
    vectors = ((row.text_key, baseline.part(row).embeddings) for row in old)
    return Plan(
        layout=layout,
        units=units,
        adapters=adapters,
        quarantined=quarantined,
        reused=sum(len(wanted[key].passages) for key in adapters),
        lacking=sum(len(unit.passages) for unit in lacking),
        train=train,
        augment={key: parts[key] for key in needed if key not in augmented},
        embeddings={key: file for key, file in vectors if file.uri in baseline.files},
        damaged_files=damaged_files,
    )


def _titles(
    store: Store, baseline: Baseline, layout: Layout, context: StageContext
) -> dict[str, str]:
    """Returns the titles that are needed to cut the long documents, read by this bake or not."""
    recipe = context.config.train
    carried = (baseline.documents[each] for each in layout.carried if recipe.scope == "document")
    files = {baseline.part(r[0]).passages for r in carried if len(r) > recipe.document_passages}
    return layout.titles | {p.key: p.title for file in files for p in store.parts.passages(file)}


def _first(units: list[Unit], passages: int | None) -> list[Unit]:
    """Returns the fewest units that have so many passages, since none is trained in part."""
    before = accumulate((len(unit.passages) for unit in units), initial=0)
    return [u for u, n in zip(units, before, strict=False) if passages is None or n < passages]


def _found(
    store: Store,
    find: Callable[[str], Found | None],
    name: Callable[[str], str],
    keys: dict[str, str],
    damaged_files: set[str],
) -> dict[str, Found]:
    """Adds to `damaged_files` what it finds damaged."""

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
