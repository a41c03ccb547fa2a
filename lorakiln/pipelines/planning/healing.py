"""Finds the passages whose first augmentation was made from an endpoint's failed replies.

Files never change, so `--retry-failed` makes such a passage again under second keys. Its manifest
row keeps those for later bakes, and older snapshots keep the first files.
"""

from collections.abc import Iterator
from contextlib import suppress

from lorakiln.augmentation.kinds import rule_pairs
from lorakiln.pipelines.baseline import Baseline
from lorakiln.schemas.errors import DamagedError
from lorakiln.schemas.keys import second_key
from lorakiln.schemas.records import ManifestRow, Passage
from lorakiln.schemas.work import StageContext
from lorakiln.store.parallel import in_parallel


def healed_passages(baseline: Baseline, context: StageContext, retry: bool) -> frozenset[str]:
    """Returns the text keys of the passages that have second keys, or with `retry` are to."""
    config, keys, augmentations = context.config, context.keys, baseline.store.augmentations

    def is_healed(row: ManifestRow) -> bool:
        first = keys.augmentation(row.text_key)
        return row.augmentation_key != first and row.augmentation_key == second_key(first)

    def has_no_pair_from_the_model(row: ManifestRow) -> bool:
        key = keys.augmentation(row.text_key)
        with suppress(DamagedError):  # it isn't made yet, or is for `verify` to find
            if config.source.bakes(row.document) and augmentations.may_hide_a_failure(key):
                made = augmentations.read(key)
                passage = Passage(row.document, row.position, made.title, made.text, made.kind)
                by_rules = set(rule_pairs(key, passage) if config.augment.varied else ())
                return by_rules.issuperset([*made.pairs, *made.probes])
        return False

    def rows() -> Iterator[ManifestRow]:
        stored = baseline.documents.rows() if config.augment.endpoint else ()
        return (row for row in stored if not row.imported)

    healed = {row.text_key for row in rows() if is_healed(row)}
    if retry and config.train.data == "pairs":
        verdicts = zip(rows(), in_parallel(has_no_pair_from_the_model, rows()), strict=True)
        healed.update(row.text_key for row, is_hollow in verdicts if is_hollow)
    return frozenset(healed)
