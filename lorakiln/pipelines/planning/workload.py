"""Works out which augmentations and adapters the store has already, and which a bake must make."""

from collections.abc import Callable, Iterable, Iterator
from functools import cache
from typing import NamedTuple, TypeVar

from lorakiln.corpus.scratch import DiskDict, batches
from lorakiln.pipelines.baseline import Baseline
from lorakiln.pipelines.options import BakeOptions
from lorakiln.pipelines.planning.demand import hottest_first
from lorakiln.pipelines.planning.layout import Layout, Place
from lorakiln.pipelines.planning.units import Units
from lorakiln.pipelines.rows import packed_adapter, unpacked_adapter
from lorakiln.progress import part_by_part
from lorakiln.schemas.errors import DamagedError
from lorakiln.schemas.records import ManifestRow, StoredAdapter
from lorakiln.schemas.work import Unit
from lorakiln.store.artefacts import adapter_name, augmentation_name
from lorakiln.store.parallel import in_parallel

Found = TypeVar("Found")


class Untrained(NamedTuple):
    passages: tuple[str, ...]
    characters: float


class Workload:
    """Holds the work on disk. The builder takes each task out as it gets its result."""

    def __init__(self, baseline: Baseline, layout: Layout, options: BakeOptions) -> None:
        self._baseline, self._layout, self._store = baseline, layout, baseline.store
        self._keys, config, imports = layout.context.keys, layout.context.config, layout.imports
        self._last = ("", "")
        self._has_any = cache(lambda folder: any(baseline.store.files.names(folder)))
        self.damaged_files = baseline.still_damaged()
        """Has the files that must go before their names can be written again."""

        failed = () if options.retry_failed else baseline.documents.marked("error")
        errors = {row.adapter_key: row.error for row in failed if row.error}
        again = self._baking(layout.table.having("adapter_key", errors))
        self.quarantined = {row.text_key: errors[row.adapter_key] for row in again}
        """Says by text key why passages failed before. They aren't tried again."""
        self.units = Units(layout.table.rows(), config, layout.passages, self.quarantined)

        self.adapters = DiskDict[StoredAdapter](packed_adapter, unpacked_adapter)
        """Has the adapters that are in the store already, by their units' keys."""
        self.reused = self.lacking = 0
        """Count the passages that have an adapter, and that await one from this bake or a later."""
        self.repairs: list[str] = []
        """Lists the passages that keep their adapters, and whose pairs are damaged."""
        lacking = DiskDict[tuple[str, ...]]()
        for number in part_by_part("planning the adapters", layout.parts):
            self._find_adapters(layout.table.part(number), lacking)

        self.train = DiskDict[Untrained](tuple, Untrained._make)
        """Has the units to train by their keys, in their turn."""
        self.augment = DiskDict[Place](tuple, Place._make)
        """Has the passages that need an augmentation by their text keys, in the same order."""
        self.passages_to_train = 0
        self.characters_to_train = self.characters_to_augment = 0.0
        self._lost_imports: set[str] = set()
        turns = _first(hottest_first(lacking, baseline, layout, options), options.max_passages)
        for units in batches(turns):
            self._add_units(units)
        self._add_passages(self.repairs, layout.places(self.repairs))

        lost = self._lost_imports
        for key in lost - imports.given.keys():
            self._store.augmentations.read(key)  # raises, since only the file can make it again
        kept = {k for k in imports.stored.values() if augmentation_name(k) not in baseline.damaged}
        self.imported = {k: each for k, each in imports.given.items() if k in lost or k not in kept}
        """Has the augmentations from the file that must be written, by their keys."""

    def adapter_key(self, unit: Unit) -> str:
        """Returns the key. It remembers the last, as a unit's rows come in a run, and are many."""
        if self._last[0] != unit.key:
            self._last = (unit.key, self._keys.adapter(unit.key, unit.passages))
        return self._last[1]

    def _baking(self, rows: Iterable[ManifestRow]) -> Iterator[ManifestRow]:
        bakes = self._layout.context.config.source.bakes
        return (row for row in rows if bakes(row.document))

    def _find_adapters(self, rows: list[ManifestRow], lacking: DiskDict[tuple[str, ...]]) -> None:
        """Adds each of a part's units to `adapters` or to `lacking`, unless another part has."""
        keys, damaged = self._keys, self._baseline.damaged
        units = {unit.key: unit for unit in map(self.units.of, self._baking(rows))}
        met = self.adapters.having(units) | lacking.having(units)
        wanted = {k: u for k, u in units.items() if k not in met and k not in self.quarantined}
        lone = {row.text_key: row.adapter_key for row in rows}
        adapter_keys = {k: lone.get(k) or self.adapter_key(u) for k, u in wanted.items()}

        old = self._baseline.documents.having("adapter_key", adapter_keys.values())
        sound = {
            r.adapter_key: r.adapter for r in old if r.adapter and r.adapter.file.uri not in damaged
        }
        named = {key: sound[own] for key, own in adapter_keys.items() if own in sound}
        # No current manifest names an interrupted bake's adapters, or an undone edit's.
        others = {key: own for key, own in adapter_keys.items() if key not in named}
        found = named | self._find(self._store.adapters.find, adapter_name, others)
        missing = {key: unit.passages for key, unit in wanted.items() if key not in found}
        self.adapters.update(found.items())
        lacking.update(missing.items())
        self.reused += sum(len(wanted[key].passages) for key in found)
        self.lacking += sum(map(len, missing.values()))
        self.repairs += (
            text_key
            for key in (named if damaged else ())
            for text_key in wanted[key].passages
            if augmentation_name(keys.augmentation(text_key)) in damaged
        )

    def _add_units(self, units: list[Unit]) -> None:
        places = self._layout.places(passages := [key for unit in units for key in unit.passages])
        sizes = [sum(places[key].characters for key in unit.passages) for unit in units]
        pairs = zip(units, sizes, strict=True)
        self.train.update((unit.key, Untrained(unit.passages, size)) for unit, size in pairs)
        self.passages_to_train += len(passages)
        self.characters_to_train += sum(sizes)
        self._add_passages(passages, places)

    def _add_passages(self, text_keys: list[str], places: dict[str, Place]) -> None:
        """Adds to `augment` those whose pairs the store lacks."""
        needed, imported = (
            {k: self._keys.augmentation(k) for k in text_keys},
            self._layout.imports.keys,
        )
        augmented = self._find(self._store.augmentations.has, augmentation_name, needed)
        lacking = [key for key in needed if key not in augmented]
        added = self.augment.add({key: places[key] for key in lacking if key not in imported})
        self.characters_to_augment += sum(place.characters for place in added.values())
        self._lost_imports.update(imported[key] for key in lacking if key in imported)

    def _find(
        self, find: Callable[[str], Found | None], name: Callable[[str], str], keys: dict[str, str]
    ) -> dict[str, Found]:
        """Looks the artefacts up in the store, and adds any damaged one to `damaged_files`."""

        def sound(key: str) -> Found | None:
            try:
                return None if name(key) in self.damaged_files else find(key)
            except DamagedError:
                self.damaged_files.add(name(key))
                return None

        if not keys or not self._has_any(name("").partition("/")[0]):
            return {}
        results = zip(keys, in_parallel(sound, keys.values()), strict=True)
        return {key: result for key, result in results if result}


def _first(units: Iterable[Unit], passages: int | None) -> Iterator[Unit]:
    """Yields the fewest units that have so many passages, since none is trained in part."""
    count = 0
    for unit in units:
        if passages is not None and count >= passages:
            return
        count += len(unit.passages)
        yield unit
