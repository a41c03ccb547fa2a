"""Works out what a bake must do, as a difference against the last snapshot. It writes nothing."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TypeVar

from lorakiln.pipelines.options import BakeOptions
from lorakiln.pipelines.planning.baseline import Baseline
from lorakiln.pipelines.planning.layout import Layout
from lorakiln.schemas.errors import DamagedError
from lorakiln.schemas.records import File, StoredAdapter
from lorakiln.schemas.work import StageContext
from lorakiln.store.artefacts import adapter_name, augmentation_name
from lorakiln.store.parallel import in_parallel
from lorakiln.store.store import Store

Found = TypeVar("Found")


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
