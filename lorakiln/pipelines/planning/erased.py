"""Keeps erased documents out of a bake."""

import logging
import shlex
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress

from lorakiln.corpus.scan import Corpus
from lorakiln.corpus.scratch import batches
from lorakiln.corpus.shingles import NEAR, Shingles, SketchIndex
from lorakiln.pipelines.baseline import Baseline
from lorakiln.schemas.errors import DamagedError
from lorakiln.schemas.records import ManifestRow, Passage
from lorakiln.schemas.snapshot import Tombstone, passages_version, tombstone_id
from lorakiln.store.parts import passages_name
from lorakiln.store.recovery import Recovery
from lorakiln.store.tombstones import Gap

log = logging.getLogger(__name__)


def erased_documents(baseline: Baseline, corpus: Corpus, dry_run: bool) -> set[str]:
    """Returns the documents that were read though they were erased, or are near copies."""
    if not (tombstones := baseline.tombstones + _recognised(baseline, corpus, dry_run)):
        return set()
    owners = {hash: each.id for each in tombstones for hash in (each.id, *each.versions)}
    erased = defaultdict(list)
    for document, version in corpus.documents.items():
        if owner := owners.get(tombstone_id(document)) or owners.get(version.hash):
            log.warning("skipped %s: it was erased, under this id or another", document)
            erased[owner].append(document)
    skipped = {document for documents in erased.values() for document in documents}
    new = (document for document in _unstored(baseline, corpus) if document not in skipped)
    return skipped | set(_near_copies(new, baseline, corpus, owners, erased))


def _unstored(baseline: Baseline, corpus: Corpus) -> Iterator[str]:
    """Yields the documents whose text the store has under no id."""
    for batch in batches(corpus.documents.items()):
        stored = baseline.documents.among("document_hash", (each.hash for _, each in batch))
        yield from (document for document, version in batch if version.hash not in stored)


def _near_copies(
    documents: Iterable[str],
    baseline: Baseline,
    corpus: Corpus,
    owners: dict[str, str],
    erased: dict[str, list[str]],
) -> Iterator[str]:
    """Yields the documents that are nearly the same as an erased one.

    `owners` maps hashes to their tombstones, and `erased` those to what the scan has of them.
    """
    notes = baseline.store.snapshots.tombstones.marks.read().values()
    marks = [each for note in notes for each in note if each.id in owners]
    index = SketchIndex((each.id, sketch) for each in marks for sketch in each.sketches)
    left = {(each.id, name) for each in marks for name in each.left}

    def is_other(document: str, text: Shingles, owner: str) -> bool:
        """Says whether it lies beside the erased one with other particulars, or is an edit."""
        beside = (Shingles.of(corpus.spool.passages([id])) for id in erased.get(owner, ()))
        if any(_is_sibling(text, other) for other in beside):
            return True
        stored = baseline.passages(baseline.documents.among("document", [document]))
        before = Shingles.of(stored.get(document, ()))
        return text.likeness(before) >= NEAR and text.replaced(before) != "name"

    for document in documents:
        text = Shingles.of(passages := list(corpus.spool.passages([document])))
        hashes = (text.hash, passages_version(passage.key for passage in passages))
        same = {owners[hash] for hash in hashes if hash in owners}
        found = same or {each for each in index.owners(text) if not is_other(document, text, each)}
        if all((owner, tombstone_id(document)) in left for owner in found):
            continue
        if same:
            log.warning("skipped %s: it was erased, under this id or another", document)
        else:
            corpus.held_back.append(
                f"skipped {document}: it is nearly the same as a document that was erased; if it "
                f"is another, run `lorakiln erase ERASED_ID --leave {shlex.quote(document)}`"
            )
        yield document


def _is_sibling(text: Shingles, other: Shingles) -> bool:
    change = text.replaced(other)
    return text.likeness(other) >= NEAR and (
        change == "name" or (change == "number" and text.is_short)
    )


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
        for document in corpus.documents:
            if document not in baseline.documents and tombstone_id(document) not in known:
                whole: list[ManifestRow | Passage] = [*rows, *corpus.spool.passages([document])]
                if passages_name(sorted(whole, key=lambda row: row.document)) == gap.passages:
                    yield document
