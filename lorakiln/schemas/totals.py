"""The figures of a snapshot record that follow from its manifests."""

from collections import Counter
from collections.abc import Iterable
from statistics import fmean
from typing import TypedDict

from lorakiln.schemas.records import ManifestRow


class Totals(TypedDict):
    documents: int
    passages: int
    baked: int
    failed: int
    adapter_bytes: int
    recall: float | None
    probe_recall: float | None


def totals(rows: Iterable[ManifestRow]) -> Totals:
    documents, states, adapters = 0, Counter[str](), set()
    for row in rows:
        documents += row.position == 0
        states[row.state] += 1
        if row.adapter:
            adapters.add(row.adapter)
    fits = [adapter.fit for adapter in adapters]
    recalls = [fit.recall for fit in fits if fit.recall is not None]
    probes = sum(fit.probes for fit in fits)
    answered = sum(round(fit.probes * (fit.probe_recall or 0)) for fit in fits)
    return Totals(
        documents=documents,
        passages=states.total(),
        baked=states["baked"],
        failed=states["failed"],
        adapter_bytes=sum(adapter.file.size for adapter in adapters),
        recall=fmean(recalls) if recalls else None,
        probe_recall=answered / probes if probes else None,
    )
