"""Counts what a scan's problems cost: the documents that failed, and the stored ones among them."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from lorakiln.corpus.sources import names_above
from lorakiln.schemas.records import ManifestRow, Problem
from lorakiln.schemas.runs import Stale


@dataclass(frozen=True)
class Failures:
    by_file: Counter[str] = field(default_factory=Counter)
    stale: list[Stale] = field(default_factory=list)
    emptied: list[Stale] = field(default_factory=list)
    """These tables gave no rows. Their stored ones are stale unless the bake removes them."""


def count_failures(
    problems: Sequence[Problem], rowless: Mapping[str, str], unread: Iterable[ManifestRow]
) -> Failures:
    """Counts each `unread` stored document that a problem names, or may hide, as one failure."""
    reasons = {**rowless, **{problem.origin: problem.message for problem in reversed(problems)}}
    failed = {problem.document: problem.origin for problem in problems if problem.document}
    damaged = Counter(problem.origin for problem in problems if problem.document is None)
    named, hidden, emptied = Counter[str](), Counter[str](), Counter[str]()
    for row in unread:
        if row.document in failed:
            named[failed[row.document]] += 1
        elif file := next((name for name in names_above(row.origin) if name in damaged), None):
            hidden[file] += 1
        elif row.origin in rowless:
            emptied[row.origin] += 1

    def listed(counts: Counter[str]) -> list[Stale]:
        return [Stale(file, count, reasons[file]) for file, count in counts.most_common()]

    # An unreadable row is most likely one of the missing documents, so the larger count stands.
    by_file = Counter(failed.values()) + (hidden | damaged)
    return Failures(by_file, listed(named + hidden), listed(emptied))
