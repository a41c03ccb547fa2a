"""Keeps erased documents out of a bake."""

import logging
from collections.abc import Iterator
from contextlib import suppress

from lorakiln.corpus.scan import Corpus, Version
from lorakiln.pipelines.planning.baseline import Baseline
from lorakiln.schemas.errors import DamagedError
from lorakiln.schemas.records import ManifestRow, Passage
from lorakiln.schemas.snapshot import Tombstone, erased_hashes, passages_version, tombstone_id
from lorakiln.store.erasure import Erasure
from lorakiln.store.parts import passages_name
from lorakiln.store.recovery import Recovery
from lorakiln.store.tombstones import Gap

log = logging.getLogger(__name__)


def without_erased(baseline: Baseline, corpus: Corpus, dry_run: bool) -> dict[str, Version]:
    """Returns the documents that were read, but for those that were erased."""
    tombstones = baseline.tombstones + _recognised(baseline, corpus, dry_run)
    erasure = Erasure(erased_hashes(tombstones))
    read = dict(corpus.documents)
    for document, version in corpus.documents.items() if tombstones else ():
        marks = {version.hash}
        if document not in baseline.documents:
            marks.add(passages_version(corpus.spool.passages([document])))
        if any(erasure.covers(document, mark) for mark in marks):
            log.warning("skipped %s: it was erased, under this id or another", document)
            del read[document]
    return read


def _recognised(baseline: Baseline, corpus: Corpus, dry_run: bool) -> list[Tombstone]:
    """Returns tombstones for the documents whose own were lost, and leaves them in the store."""
    store, kept = baseline.store, baseline.store.snapshots.tombstones
    notes = kept.gaps.read()
    gaps = [gap for note in notes.values() for gap in note]
    if baseline.snapshot and baseline.damaged:  # as it looks when an erase's record was deleted
        gaps += Recovery(store, baseline.snapshot).gaps
    found = [
        Tombstone(tombstone_id(document), [corpus.documents[document].hash])
        for gap in gaps
        for document in _fillers(gap, baseline, corpus)
    ]
    if found and not dry_run:
        kept.replace(baseline.tombstones + found)
        kept.gaps.clear(notes if len(found) >= len(gaps) else ())
    return found


def _fillers(gap: Gap, baseline: Baseline, corpus: Corpus) -> Iterator[str]:
    known = {tombstone.id for tombstone in baseline.tombstones}
    with suppress(DamagedError):  # gc or another erase has taken the manifest
        rows = baseline.store.parts.manifest(gap.manifest)
        for document in corpus.documents.keys() - baseline.documents.keys():
            if tombstone_id(document) not in known:
                whole: list[ManifestRow | Passage] = [*rows, *corpus.spool.passages([document])]
                if passages_name(sorted(whole, key=lambda row: row.document)) == gap.passages:
                    yield document
