"""Computes the figures of a snapshot record from its manifests, part by part."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import astuple, dataclass
from typing import TypedDict

from lorakiln.schemas.config import Reading
from lorakiln.schemas.records import ManifestRow


@dataclass(frozen=True)
class Sums:
    """Holds one part's counts, so that a refresh needn't read the parts that it doesn't change."""

    documents: int = 0
    passages: int = 0
    baked: int = 0
    failed: int = 0
    waiting: int = 0
    """Counts the passages that are unbaked, and not marked as never to be baked."""
    adapter_bytes: int = 0
    with_pairs: int = 0
    recall: float = 0
    """The recall is summed over the adapters that have pairs."""
    probes: int = 0
    answered: int = 0


class Totals(TypedDict):
    documents: int
    passages: int
    baked: int
    failed: int
    adapter_bytes: int
    recall: float | None
    probe_recall: float | None


def sums_of(rows: Sequence[ManifestRow], reading: Reading) -> Sums:
    states = Counter(row.state for row in rows)
    adapters = dict.fromkeys(row.adapter for row in rows if row.adapter)
    fits = [adapter.fit for adapter in adapters]
    recalls = [fit.recall for fit in fits if fit.recall is not None]
    return Sums(
        documents=sum(row.position == 0 for row in rows),
        passages=len(rows),
        baked=states["baked"],
        failed=states["failed"],
        waiting=sum(row.state == "unbaked" and reading.bakes(row.document) for row in rows),
        adapter_bytes=sum(adapter.file.size for adapter in adapters),
        with_pairs=len(recalls),
        recall=sum(recalls),
        probes=sum(fit.probes for fit in fits),
        answered=sum(round(fit.probes * (fit.probe_recall or 0)) for fit in fits),
    )


def added(parts: Iterable[Sums]) -> Sums:
    return Sums(*map(sum, zip(*map(astuple, parts), strict=True)))


def totals(parts: Iterable[Sums]) -> Totals:
    """Adds up the parts' figures. An adapter that two parts share counts twice."""
    whole = added(parts)
    return Totals(
        documents=whole.documents,
        passages=whole.passages,
        baked=whole.baked,
        failed=whole.failed,
        adapter_bytes=whole.adapter_bytes,
        recall=whole.recall / whole.with_pairs if whole.with_pairs else None,
        probe_recall=whole.answered / whole.probes if whole.probes else None,
    )
