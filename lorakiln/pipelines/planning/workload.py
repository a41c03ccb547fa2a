"""Works out which augmentations and adapters the store has already, and which a bake must make."""

from collections.abc import Callable
from itertools import accumulate, chain
from typing import TypeVar

from lorakiln.pipelines.baseline import Baseline
from lorakiln.pipelines.options import BakeOptions
from lorakiln.pipelines.planning.demand import hottest_first
from lorakiln.pipelines.planning.layout import Layout
from lorakiln.pipelines.planning.units import Units
from lorakiln.schemas.errors import DamagedError
from lorakiln.schemas.snapshot import part_and_row
from lorakiln.schemas.work import Unit
from lorakiln.store.artefacts import adapter_name, augmentation_name
from lorakiln.store.parallel import in_parallel

Found = TypeVar("Found")


class Workload:
    def __init__(self, baseline: Baseline, layout: Layout, options: BakeOptions) -> None:
        self._store = store = baseline.store
        config, keys = layout.context.config, layout.context.keys
        self.damaged_files = baseline.still_damaged()
        """Has the files that must go before their names can be written again."""

        rows = [row for row in layout.rows() if config.source.bakes(row.document)]
        old = list(baseline.rows())
        errors = {} if options.retry_failed else {r.adapter_key: r.error for r in old if r.error}
        self.quarantined = {r.text_key: e for r in rows if (e := errors.get(r.adapter_key))}
        """Says by text key why passages failed before. They aren't tried again."""
        self.units = Units(rows, config.train, layout.passages, self.quarantined)
        wanted = {u.key: u for u in map(self.units.of, rows) if u.key not in self.quarantined}

        stored = {row.adapter_key: row.adapter for row in old if row.adapter}
        sound = {key: each for key, each in stored.items() if each.file.uri not in baseline.damaged}
        adapter_keys = {key: keys.adapter(key, unit.passages) for key, unit in wanted.items()}
        named = {key: sound[own] for key, own in adapter_keys.items() if own in sound}
        # No current manifest names an interrupted bake's adapters, or an undone edit's.
        others = {key: own for key, own in adapter_keys.items() if key not in named}
        self.adapters = named | self._find(store.adapters.find, adapter_name, others)
        """Has the adapters that are in the store already, by their units' keys."""
        lacking = [unit for key, unit in wanted.items() if key not in self.adapters]
        self.reused = sum(len(wanted[key].passages) for key in self.adapters)
        self.lacking = sum(len(unit.passages) for unit in lacking)
        """Counts the passages that await an adapter, from this bake or a later one."""
        self.train = _first(hottest_first(lacking, baseline, layout, options), options.max_passages)
        self.passages_to_train = [key for unit in self.train for key in unit.passages]

        lost_pairs = (
            text_key
            for key in (named if baseline.damaged else ())
            for text_key in wanted[key].passages
            if augmentation_name(keys.augmentation(text_key)) in baseline.damaged
        )
        needed = {key: keys.augmentation(key) for key in chain(self.passages_to_train, lost_pairs)}
        augmented = self._find(store.augmentations.has, augmentation_name, needed)
        parts = {row.text_key: part_and_row(row.vector_id)[0] for row in rows}
        lacking_pairs, imports = [key for key in needed if key not in augmented], layout.imports
        self.augment = {key: parts[key] for key in lacking_pairs if key not in imports.keys}
        """Maps the text key of each passage that needs an augmentation to a part that has it."""
        lost = {imports.keys[key] for key in lacking_pairs if key in imports.keys}
        for key in lost - imports.given.keys():
            store.augmentations.read(key)  # raises, since only the file can make it again
        kept = {k for k in imports.stored.values() if augmentation_name(k) not in baseline.damaged}
        self.imported = {k: each for k, each in imports.given.items() if k in lost or k not in kept}
        """Has the augmentations from the file that must be written, by their keys."""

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

        if not keys or not any(self._store.files.names(name("").partition("/")[0])):
            return {}
        results = zip(keys, in_parallel(sound, keys.values()), strict=True)
        return {key: result for key, result in results if result}


def _first(units: list[Unit], passages: int | None) -> list[Unit]:
    """Returns the fewest units that have so many passages, since none is trained in part."""
    before = accumulate((len(unit.passages) for unit in units), initial=0)
    return [u for u, n in zip(units, before, strict=False) if passages is None or n < passages]
