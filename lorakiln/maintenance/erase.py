"""Removes a document from every snapshot, deletes all that was made from it, and keeps it out."""

import difflib
import logging
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace

from lorakiln.maintenance.gc import Sweep
from lorakiln.maintenance.lineage import Lineage
from lorakiln.maintenance.logs import Logs
from lorakiln.maintenance.remains import Suspects
from lorakiln.maintenance.reviser import Reviser, Traces
from lorakiln.maintenance.versions import Versions
from lorakiln.objects.base import STORE_MARKER
from lorakiln.objects.locate import Location
from lorakiln.schemas.errors import DamagedError, IncompleteError, InputError
from lorakiln.schemas.records import CORRECTION_ID, StoredCorrection
from lorakiln.schemas.results import EraseReport, Remnant
from lorakiln.schemas.snapshot import Marks, Snapshot, Tombstone, tombstone_id
from lorakiln.store.index import put_index
from lorakiln.store.lease import Lease
from lorakiln.store.store import Store
from lorakiln.store.tombstones import merged

log = logging.getLogger(__name__)

SHOWN = 10


def erase(
    document: str,
    store: Location,
    *,
    undo: bool = False,
    question_log: Location | None = None,
    leave: Iterable[str] = (),
) -> EraseReport:
    """Erases a document from every snapshot and question log, and keeps later bakes from adding it.

    `document` may also be the id of a correction. Run again, it finishes an interrupted erase.
    `undo` only lets the document be baked again. `question_log` is a log that the store may not
    know of. If anything may still hold the text, it does all the rest and raises `IncompleteError`,
    until that is gone or is named in `leave`.
    """
    target, leave = Store(store), {leave} if isinstance(leave, str) else set(leave)
    given = question_log or os.environ.get("LORAKILN_QUESTION_LOG")
    logs = Logs(target, None if undo else given)
    if not target.files.exists(STORE_MARKER):  # with it, a first bake may have left text behind
        target.current()
    with Lease(target, "erase") as lease:
        lease.acquire()
        if undo:
            return _undo(document, target)
        eraser = _Eraser(target, document, leave)
        report = eraser.run(lease, logs)
    rows = logs.purge(eraser.hashes)
    found = [*eraser.remains(), *logs.remains(leave)]
    remains = [each for each in found if tombstone_id(each.name) not in eraser.left]
    left = [f"left as asked: {each.name} {each.reason}" for each in found if each not in remains]
    report = replace(report, log_rows=rows, remains=remains, warnings=report.warnings + left)
    for warning in report.warnings:
        log.warning("%s", warning)
    if remains:
        raise _incomplete(document, report)
    return report


class _Eraser:
    """Erases a document from the store itself. It needs the lease from the start."""

    def __init__(self, store: Store, document: str, leave: set[str]) -> None:
        self._store, self._document = store, document
        self._latest = latest = store.snapshots.latest()
        self._tombstone = _tombstone_of(document, store)
        self._id = self._tombstone.id if self._tombstone else tombstone_id(document)
        self._notes = _marks_of(self._id, store)
        self.left = {*map(tombstone_id, leave)}.union(*(m.left for m in self._notes.values()))
        versions = Versions(store, store.snapshots.history(latest) if latest else [])
        self._lineage = Lineage(versions, document, self.left)
        kept = {c for s in versions.snapshots.values() for c in versions.corrections(s.corrections)}
        erased = self._tombstone.versions if self._tombstone else ()
        self._corrections = self._lineage.corrections(kept | _stored_corrections(store), erased)
        warmups = [store.warmups.latest(), *(each.warmup for each in versions.snapshots.values())]
        self._suspects = Suspects(self._lineage, kept - self._corrections, [*filter(None, warmups)])
        self._reasons: dict[str, str] = {}
        self._unread: set[str] = set()
        ids = self._lineage.documents | {each.id for each in self._corrections}
        self.hashes = {*map(tombstone_id, ids)}
        """Has the hashed ids under which a log may know the document."""

    def run(self, lease: Lease, logs: Logs) -> EraseReport:
        """Writes the tombstone, commits the revised snapshots, and deletes the files."""
        store, lineage = self._store, self._lineage
        reviser, traces = Reviser(store, lineage, self._corrections), Traces(store, lineage)
        revised = reviser.revised()
        if not lineage.own:  # gc has forgotten the id, but its text may live on under another
            named = {c.document_hash for c in self._corrections if c.document == self._document}
            hashes = named | logs.versions(self._document)
            if not (hashes or revised or self._corrections):
                self._refuse_unknown()
            if not self._document.startswith(CORRECTION_ID):
                heirs = (version for version in lineage.versions if version.hashes & hashes)
                self._reasons = {version.mark: "has its text" for version in heirs}
        logs.condemn(lineage)
        record = self._record(revised, tombstones := self._bury())
        store.runs.scrub(lineage.documents)
        sweep = Sweep(store, [*reviser.snapshots.values(), record] if record else [])
        garbage = traces.to_delete(sweep)
        self._unread = lineage.versions.damaged - {entry.name for entry in garbage}
        traces.keep_the_rest()
        number, losses, latest = lineage.versions.latest, [], self._latest
        if latest and record and (garbage or revised or tombstones != latest.tombstones):
            number, losses = record.number, list(_losses(latest, record))
        else:
            record = None  # without a snapshot, the store's first record takes the tombstone over
        sweep.commit_and_delete(lease, record, garbage)
        return EraseReport(number, sorted(lineage.documents), len(revised), len(garbage), losses)

    def remains(self) -> Iterator[Remnant]:
        """Yields what may still hold the text after `run`."""
        store, reasons = self._store, self._reasons
        named = {name: reasons[mark] for mark, name in self._suspects.names() if mark in reasons}
        yield from (Remnant(name, named[name]) for name in sorted(named))
        for name in sorted(self._unread):
            yield Remnant(name, "is damaged, and can't be searched; verify, bake and gc")
        if (versioned := store.files.keeps_versions()) is not False:
            keeps = "keeps" if versioned else "has settings that can't be read, and may keep"
            why = f"is in a bucket that {keeps} versions; remove the noncurrent ones"
            yield Remnant(store.uri, why)

    def _refuse_unknown(self) -> None:
        """Raises for a document of which there is no trace, unless it was erased, or may be."""
        if not (self._tombstone or self._store.snapshots.tombstones.gaps.read()):
            others = {version.document for version in self._lineage.versions}
            nearest = difflib.get_close_matches(self._document, others, n=1)
            hint = f"; did you mean {nearest[0]!r}?" if nearest else ""
            raise InputError(f"{self._store.uri} has no document {self._document!r}{hint}")

    def _bury(self) -> list[Tombstone]:
        """Writes the document's marks and tombstone, and returns all the tombstones."""
        listed, earlier = self._store.snapshots.tombstones, list(self._notes.values())
        is_news = self._lineage.own or not (earlier or self._document.startswith(CORRECTION_ID))
        self._reasons |= {mark: why for each in earlier for mark, why in each.suspects.items()}
        self._reasons |= self._suspects.find() if is_news else {}
        sketches = [*(sketch for m in earlier for sketch in m.sketches), *self._lineage.sketches()]
        marks = Marks(self._id, list(dict.fromkeys(sketches)), self._reasons, sorted(self.left))
        if earlier != [marks]:
            listed.marks.put([marks])
            listed.marks.clear(self._notes)
        own = Tombstone(self._id, [*self._lineage.hashes() - {self._id}])
        listed.replace(tombstones := merged([*self._store.tombstones(), own]))
        return tombstones

    def _record(self, revised: dict[int, Snapshot], tombstones: list[Tombstone]) -> Snapshot | None:
        """Returns the record to commit, or None in a store that has no snapshot yet."""
        if not (latest := self._latest):
            return None
        store = self._store
        record = revised.get(latest.number, latest).following("erase", tombstones=tombstones)
        if not revised:
            return record
        earlier = [s for n, s in store.snapshots.revised(latest).items() if n >= latest.oldest]
        revisions = {each.number: each for each in earlier} | revised
        embeddings = [part.embeddings for part in record.parts]
        changes = {
            "revisions": store.snapshots.put_revisions(list(revisions.values())),
            "index": record.index or (put_index(store, embeddings) if record.passages else None),
        }
        return record.model_copy(update=changes)


def _tombstone_of(document: str, store: Store) -> Tombstone | None:
    id = tombstone_id(document)
    return next((each for each in store.tombstones() if id in (each.id, *each.versions)), None)


def _marks_of(id: str, store: Store) -> dict[str, Marks]:
    notes = store.snapshots.tombstones.marks.read()
    return {name: each for name, note in notes.items() for each in note if each.id == id}


def _stored_corrections(store: Store) -> set[StoredCorrection]:
    """Returns the corrections of every table, even one that an interrupted `correct` leaves."""
    found = set[StoredCorrection]()
    for name in store.files.names("corrections"):
        with suppress(DamagedError):
            found.update(store.corrections.read(name))
    return found


def _undo(document: str, store: Store) -> EraseReport:
    if not (own := _tombstone_of(document, store)):
        raise InputError(f"{store.uri} has no erased document {document!r}")
    latest, listed = store.snapshots.latest(), store.snapshots.tombstones
    others = [each for each in store.tombstones() if each != own]
    listed.gaps.clear(listed.gaps.read())  # or a bake would recognise the document again
    listed.marks.clear(_marks_of(own.id, store))
    listed.replace(others)
    record = latest and store.snapshots.commit(latest.following("erase", tombstones=others))
    return EraseReport(record.number if record else 0, [document], 0, 0, [])


def _losses(before: Snapshot, after: Snapshot) -> Iterator[str]:
    """Says what else has gone with the document."""
    if before.recipe.train.scope == "corpus" and before.baked and after.passages > after.baked == 0:
        yield "the corpus's adapter had learned it, so all passages are unbaked until the next bake"
    if before.query_encoder and not after.query_encoder:
        yield "the tuned query encoder had learned it, and is gone; run tune-retriever again"
    if before.retrofit and not after.retrofit:
        yield "the retrofit had learned it, and is gone; run retrofit again"


def _incomplete(document: str, report: EraseReport) -> IncompleteError:
    named = [f"{each.name} {each.reason}" for each in report.remains]
    more = f". --json lists {len(named) - SHOWN:,} more" if len(named) > SHOWN else ""
    error = IncompleteError(
        f"{document} is erased, but its text may remain: {'. '.join(named[:SHOWN])}{more}. Erase "
        "or mend each and run this again, or accept it with --leave NAME"
    )
    error.report = report
    return error
