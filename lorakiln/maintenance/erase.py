"""Removes a document from every snapshot, deletes all that was made from it, and keeps it out."""

import difflib
import logging
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from pathlib import PurePosixPath

from lorakiln.maintenance.gc import Sweep, is_temporary
from lorakiln.maintenance.reviser import Reviser
from lorakiln.objects.base import Entry
from lorakiln.objects.locate import Location
from lorakiln.schemas.errors import DamagedError, InputError
from lorakiln.schemas.keys import text_key
from lorakiln.schemas.results import EraseReport
from lorakiln.schemas.snapshot import (
    Snapshot,
    Tombstone,
    tombstone_id,
)
from lorakiln.store.index import put_index
from lorakiln.store.lease import Lease
from lorakiln.store.parallel import in_parallel
from lorakiln.store.store import Store

log = logging.getLogger(__name__)


def erase(document: str, store: Location, *, undo: bool = False) -> EraseReport:
    """Erases a document from every snapshot of the store, and keeps later bakes from adding it.

    `document` may also be the id of a correction. Run again, it finishes an interrupted erase.
    `undo` only lets the document be baked again.
    """
    target = Store(store)
    target.current()
    with Lease(target, "erase") as lease:
        lease.acquire()
        report = _undo(document, target) if undo else _erase(document, target, lease)
    for warning in report.warnings:
        log.warning("%s", warning)
    return report


def _erase(document: str, store: Store, lease: Lease) -> EraseReport:
    latest = store.current()
    reviser = Reviser(store, store.snapshots.history(latest), document)
    own, others = _tombstones(latest, document)
    revised = reviser.revised()
    traces = Traces(store, reviser.documents)
    if not (own or traces.texts or revised or _has_stray_correction(store, reviser)):
        nearest = difflib.get_close_matches(document, reviser.all_documents, n=1)
        hint = f"; did you mean {nearest[0]!r}?" if nearest else ""
        raise InputError(f"{store.uri} has no document {document!r}{hint}")

    versions = sorted({*reviser.own_versions, *(own.versions if own else ())})
    tombstones = [*others, Tombstone(tombstone_id(document), versions)]
    record = revised.get(latest.number, latest).following("erase", tombstones=tombstones)
    if revised:
        earlier = [s for n, s in store.snapshots.revised(latest).items() if n >= latest.oldest]
        revisions = {each.number: each for each in earlier} | revised
        embeddings = [part.embeddings for part in record.parts]
        changes = {
            "revisions": store.snapshots.put_revisions(list(revisions.values())),
            "index": record.index or (put_index(store, embeddings) if record.passages else None),
        }
        record = record.model_copy(update=changes)
    store.runs.scrub(reviser.documents)
    kept = reviser.snapshots.values()
    sweep = Sweep(store, [*kept, record])
    garbage = traces.to_delete(sweep)
    needed = bool(garbage or revised or own not in tombstones)
    sweep.commit_and_delete(lease, record if needed else None, garbage)
    warnings = [*_losses(latest, record)]
    warnings += _warnings(store, traces, any(each.warmup for each in kept))
    number = latest.number + needed
    return EraseReport(number, sorted(reviser.documents), len(revised), len(garbage), warnings)


def _has_stray_correction(store: Store, reviser: Reviser) -> bool:
    """Says whether a table that no snapshot names has it, as an interrupted `correct` leaves."""
    for name in store.files.names("corrections"):
        with suppress(DamagedError):
            if any(map(reviser.is_erased, store.corrections.read(name))):
                return True
    return False


def _undo(document: str, store: Store) -> EraseReport:
    own, others = _tombstones(latest := store.current(), document)
    if own is None:
        raise InputError(f"{store.uri} has no erased document {document!r}")
    record = store.snapshots.commit(latest.following("erase", tombstones=others))
    return EraseReport(record.number, [document], 0, 0, [])


def _tombstones(snapshot: Snapshot, document: str) -> tuple[Tombstone | None, list[Tombstone]]:
    others = {tombstone.id: tombstone for tombstone in snapshot.tombstones}
    return others.pop(tombstone_id(document), None), list(others.values())


def _losses(before: Snapshot, after: Snapshot) -> Iterator[str]:
    """Says what else has gone with the document."""
    if before.recipe.train.scope == "corpus" and before.baked and after.passages > after.baked == 0:
        yield "the corpus's adapter had learned it, so all passages are unbaked until the next bake"
    if before.query_encoder and not after.query_encoder:
        yield "the tuned query encoder had learned it, and is gone; run tune-retriever again"


def _warnings(store: Store, traces: "Traces", warmed_up: bool) -> Iterator[str]:
    if sharers := sorted(traces.sharers):
        more = f" and {len(sharers) - 5} more" if len(sharers) > 5 else ""
        yield f"some of its text stays, because it is also in {', '.join(sharers[:5])}{more}"
    if warmed_up or store.warmups.latest():
        yield "the store's warm-up may have been trained on its text; if so, make a new one"
    if (versioned := store.files.keeps_versions()) is not False:
        keeps = "keeps versions" if versioned else "may keep versions (its settings can't be read)"
        yield (
            f"the bucket of {store.uri} {keeps}, so the deleted objects can be restored until "
            "you remove their noncurrent versions"
        )


class Traces:
    """Finds the unneeded files that hold anything of the documents, committed or not."""

    def __init__(self, store: Store, documents: set[str]) -> None:
        """Reads every table of passages, since only they say whose an uncommitted adapter is."""
        self._store = store
        self.texts: dict[str, str] = {}
        self._tables: set[str] = set()
        self._others: dict[str, set[str]] = defaultdict(set)
        for name in (name for name in store.files.names("passages") if name.endswith(".parquet")):
            try:
                for passage in store.parts.passages(name):
                    if passage.document in documents:
                        self.texts[passage.key] = passage.text
                        self._tables.add(name)
                    else:
                        self._others[passage.key].add(passage.document)
            except DamagedError:
                self._tables.add(name)

    @property
    def sharers(self) -> set[str]:
        """Returns the other documents that have one of its passages."""
        return {id for key in self.texts for id in self._others.get(key, ())}

    def to_delete(self, sweep: Sweep) -> list[Entry]:
        """Returns the unneeded files that can't be shown to be another document's."""
        names = [entry.name for entry in sweep.unneeded]
        examples = (name for name in names if name.endswith("/work/examples.parquet"))
        warmups = tuple(n.removesuffix("examples.parquet") for n in examples if self._is_quoted(n))
        found = in_parallel(self._has_trace, names)
        return [
            entry
            for entry, has_trace in zip(sweep.unneeded, found, strict=True)
            if has_trace or entry.name in sweep.pending or entry.name.startswith(warmups)
        ]

    def _has_trace(self, name: str) -> bool:
        match "" if is_temporary(name) else name.partition("/")[0]:
            case "passages":
                return name in self._tables
            case "adapters":
                return self._store.adapters.text_key(name) not in self._others
            case "augmentations":
                return self._augmented_text(name) not in self._others
            case "warmups" | "revisions":
                return False
        return True

    def _augmented_text(self, name: str) -> str | None:
        try:
            augmentation = self._store.augmentations.read(PurePosixPath(name).stem)
        except DamagedError:
            return None
        return text_key(augmentation.title, augmentation.text)

    def _is_quoted(self, name: str) -> bool:
        try:
            examples = self._store.warmups.examples(name)
        except DamagedError:
            return True
        quoted = (text for example in examples for text in example.texts)
        return any(own in text for text in quoted for own in self.texts.values())
