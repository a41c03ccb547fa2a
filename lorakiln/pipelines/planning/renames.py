"""Moves each correction along with its document, when that gets another id."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from difflib import SequenceMatcher

from lorakiln.corpus.ids import likeness, words_of
from lorakiln.pipelines.baseline import Baseline
from lorakiln.pipelines.planning.layout import Layout
from lorakiln.schemas.errors import DamagedError
from lorakiln.schemas.records import StoredCorrection
from lorakiln.schemas.snapshot import part_number

EDITED = 0.7
"""A document that was renamed with an edit is this much like its last version."""


def followed(
    corrections: list[StoredCorrection], baseline: Baseline, layout: Layout
) -> list[StoredCorrection]:
    """Returns the corrections under their documents' present ids, even after an edit.

    While the old id is in use, a correction stays with it: the other may be an archived copy.
    """
    gone = {
        each.document
        for each in corrections
        if each.document
        and each.document not in layout.versions
        and part_number(each.document, len(baseline.parts)) not in layout.unopened
    }
    if not gone:
        return corrections
    stored = {id: rows[0].document_hash for id in gone if (rows := baseline.documents.get(id))}
    arrivals = (id for id in layout.versions if id not in baseline.documents)
    heirs = dict(_edited(set(stored), arrivals, baseline, layout))
    hashes = {*stored.values(), *(each.document_hash for each in corrections)}
    having: dict[str | None, list[str]] = defaultdict(list)
    for id, version in layout.versions.items():
        if version.hash in hashes:
            having[version.hash].append(id)

    def heir(each: StoredCorrection, document: str) -> str:
        twins = having[stored.get(document, each.document_hash)]
        if baseline.documents.among("document", twins):
            copies = _beside(each, twins, baseline)
            twins = [id for id in twins if id not in copies]
        nearest = max(twins, key=lambda id: SequenceMatcher(a=id, b=document).ratio(), default=None)
        return nearest or heirs.get(document, document)

    return [
        replace(each, document=heir(each, each.document)) if each.document in gone else each
        for each in corrections
    ]


def _beside(correction: StoredCorrection, twins: list[str], baseline: Baseline) -> set[str]:
    """Returns the twins that stood beside its document when it was made, and so are copies."""
    store = baseline.store
    for snapshot in baseline.history:
        with suppress(DamagedError):
            if any(c.id == correction.id for c in store.corrections.read(snapshot.corrections)):
                held = store.parts.versions(snapshot.parts, [correction.document, *twins])
                return set(held) if correction.document in held else set()
    return set(twins)


def _edited(
    gone: set[str], arrivals: Iterable[str], baseline: Baseline, layout: Layout
) -> Iterator[tuple[str, str]]:
    """Pairs each that goes with the one new document that is like it, and has its metadata."""
    rows = [baseline.documents[id][0] for id in sorted(gone)]
    old = {id: words_of(passages) for id, passages in baseline.passages(gone).items()}
    alike: dict[str, list[str]] = {id: [] for id in old}
    for arrival in arrivals if old else ():
        words, metadata = words_of(layout.passages([arrival])), layout.versions[arrival].metadata
        for row in rows:
            if row.metadata == metadata and likeness(old[row.document], words) >= EDITED:
                alike[row.document].append(arrival)
    return ((id, found[0]) for id, found in alike.items() if len(found) == 1)
