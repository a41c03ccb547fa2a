"""Finds the augmentations that earlier versions stored from an endpoint's failed replies.

Files never change, so such a passage is made again under second keys. Its manifest row keeps those
for later bakes, and older snapshots keep the first files.
"""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

from lorakiln.augmentation.kinds import rule_pairs
from lorakiln.pipelines.planning.baseline import Baseline
from lorakiln.pipelines.planning.plan import Layout
from lorakiln.schemas.config import Config
from lorakiln.schemas.errors import DamagedError
from lorakiln.schemas.keys import second_key
from lorakiln.schemas.records import ManifestRow, Passage
from lorakiln.schemas.tables import AUGMENTATION
from lorakiln.schemas.work import StageContext
from lorakiln.store.artefacts import augmentation_name
from lorakiln.store.parallel import in_parallel
from lorakiln.store.store import Store

SPOT_CHECKS = 64
"""A plain bake reads at most so many augmentations: those with the fewest pairs for their text."""


class Healing(NamedTuple):
    layout: Layout
    context: StageContext
    """Both have the second keys of the passages that are healed, by this bake or an earlier one."""
    problems: list[str]


def heal(
    store: Store, baseline: Baseline, layout: Layout, context: StageContext, retry_failed: bool
) -> Healing:
    config = context.config
    if not config.augment.endpoint:
        return Healing(layout, context, [])
    rows = {row.text_key: row for part in layout.parts.values() for row in part}
    old = [row for own in baseline.documents.values() for row in own if row.text_key in rows]
    healed = {
        row.text_key
        for row in old
        if row.augmentation_key != (first := rows[row.text_key].augmentation_key)
        and row.augmentation_key == second_key(first)
    }
    keys = list(rows) if retry_failed else _likeliest(old, layout, config)
    suspects = [rows[k] for k in keys if k not in healed and config.source.bakes(rows[k].document)]
    if config.train.data == "text":  # it learns no pairs, so its adapters lack nothing
        suspects = []
    found = in_parallel(partial(_is_hollow, store, config), suspects)
    hollow = [row for row, is_hollow in zip(suspects, found, strict=True) if is_hollow]
    problems = []
    if retry_failed:
        healed |= {row.text_key for row in hollow}
    elif hollow:
        problems.append(
            f"passages with no pairs from the endpoint: at least {len(hollow)}, such as passage "
            f"{hollow[0].position + 1} of {hollow[0].document}; an earlier version kept empty and "
            "filtered replies, and --retry-failed asks for them again"
        )
    context = replace(context, healed=frozenset(healed))
    return Healing(_rekeyed(layout, context), context, problems)


def _likeliest(old: list[ManifestRow], layout: Layout, config: Config) -> list[str]:
    """Returns the text keys of the baked passages that may have no pairs from the model."""
    # Rules add pairs of their own, and a wider adapter counts those of all its passages.
    counts_tell = not config.augment.varied and config.train.scope == "passage"
    density = {
        row.text_key: row.adapter.fit.pairs / max(1, layout.characters[row.text_key])
        for row in old
        if row.adapter
        and row.text_key in layout.characters
        and not (counts_tell and row.adapter.fit.pairs)
    }
    return sorted(density, key=density.__getitem__)[:SPOT_CHECKS]


def _is_hollow(store: Store, config: Config, row: ManifestRow) -> bool:
    """Says whether a version that didn't check replies stored it, with no pair from the model."""
    key = row.augmentation_key
    try:
        if store.files.read_table(augmentation_name(key)).schema.metadata == AUGMENTATION.metadata:
            return False
        stored = store.augmentations.read(key)
    except DamagedError:  # it isn't made yet, or is for `verify` to find
        return False
    passage = Passage(row.document, row.position, stored.title, stored.text, stored.kind)
    by_rules = set(rule_pairs(key, passage) if config.augment.varied else ())
    return by_rules.issuperset([*stored.pairs, *stored.probes])


def _rekeyed(layout: Layout, context: StageContext) -> Layout:
    keys = context.keys

    def rekeyed(row: ManifestRow) -> ManifestRow:
        if (key := row.text_key) not in context.healed:
            return row
        return replace(row, augmentation_key=keys.augmentation(key), adapter_key=keys.adapter(key))

    return replace(layout, parts={n: list(map(rekeyed, rows)) for n, rows in layout.parts.items()})
