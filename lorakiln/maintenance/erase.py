"""Removes a document from every snapshot, deletes all that was made from it, and keeps it out."""

import difflib
import logging
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from pathlib import PurePosixPath

from lorakiln.maintenance.gc import Sweep, is_temporary
from lorakiln.objects.base import Entry
from lorakiln.objects.locate import Location
from lorakiln.schemas.errors import DamagedError, InputError
from lorakiln.schemas.keys import Keys, text_key
from lorakiln.schemas.records import File
from lorakiln.schemas.results import EraseReport
from lorakiln.schemas.snapshot import (
    Part,
    Snapshot,
    Tombstone,
    sums_of,
    tombstone_id,
    totals,
    vector_id,
)
from lorakiln.store.index import put_index
from lorakiln.store.lease import Lease
from lorakiln.store.parallel import in_parallel
from lorakiln.store.parts import embeddings_name, keywords_name, passages_name
from lorakiln.store.store import Store

log = logging.getLogger(__name__)


def erase(document: str, store: Location, *, undo: bool = False) -> EraseReport:
    """Erases a document from every snapshot of the store, and keeps later bakes from adding it.

    Run again, it finishes an interrupted erase. `undo` only lets the document be baked again.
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
    if not (own or traces.texts or revised):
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
    warnings = list(_warnings(store, traces, any(each.warmup for each in kept)))
    number = latest.number + needed
    return EraseReport(number, sorted(reviser.documents), len(revised), len(garbage), warnings)


def _undo(document: str, store: Store) -> EraseReport:
    own, others = _tombstones(latest := store.current(), document)
    if own is None:
        raise InputError(f"{store.uri} has no erased document {document!r}")
    record = store.snapshots.commit(latest.following("erase", tombstones=others))
    return EraseReport(record.number, [document], 0, 0, [])


def _tombstones(snapshot: Snapshot, document: str) -> tuple[Tombstone | None, list[Tombstone]]:
    others = {tombstone.id: tombstone for tombstone in snapshot.tombstones}
    return others.pop(tombstone_id(document), None), list(others.values())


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


class Reviser:
    """Rewrites the snapshots that hold a document, without it.

    An older snapshot that is damaged is left out, so its own files count as unneeded.
    """

    def __init__(self, store: Store, history: list[Snapshot], document: str) -> None:
        self._store = store
        self._latest = history[-1]
        self.snapshots = {snapshot.number: snapshot for snapshot in history}
        self._parts: dict[Part, Part] = {}
        self._hashes: dict[str, set[str]] = defaultdict(set)
        self._numbers: dict[str, set[int]] = defaultdict(set)
        self._versions = cache(self._read_versions)
        for snapshot in history:
            try:
                versions = [self._versions(part.manifest) for part in snapshot.parts]
            except DamagedError as error:
                self._leave_out(snapshot, error)
                continue
            for id, hash in (item for each in versions for item in each.items()):
                self._hashes[id].add(hash)
                self._numbers[id].add(snapshot.number)
        self.all_documents = set(self._hashes)
        self.documents = self._with_former_names(document)
        others = (self._hashes[id] for id in self.all_documents - self.documents)
        self.own_versions = self._hashes_of(self.documents).difference(*others)

    def revised(self) -> dict[int, Snapshot]:
        """Writes and returns the revised snapshots, with no index since it copies all vectors."""
        revised = {}
        for number in sorted({n for id in self.documents for n in self._numbers[id]}):
            try:
                revised[number] = self.snapshots[number] = self._without(self.snapshots[number])
            except DamagedError as error:
                self._leave_out(self.snapshots[number], error)
        return revised

    def _with_former_names(self, document: str) -> set[str]:
        """Adds the document's former ids, which had its content and were gone before it came."""
        documents = {document}
        while True:
            hashes = self._hashes_of(documents)
            taken = {self._latest.number}.union(*(self._numbers[id] for id in documents))
            former = {
                id
                for id in self.all_documents - documents
                if self._hashes[id] & hashes and not self._numbers[id] & taken
            }
            if not former:
                return documents
            documents |= former

    def _hashes_of(self, documents: set[str]) -> set[str]:
        return {hash for id in documents for hash in self._hashes[id]}

    def _read_versions(self, manifest: File) -> dict[str, str]:
        return {row.document: row.document_hash for row in self._store.parts.manifest(manifest)}

    def _leave_out(self, snapshot: Snapshot, error: DamagedError) -> None:
        if snapshot.number == self._latest.number:
            raise error
        del self.snapshots[snapshot.number]

    def _without(self, snapshot: Snapshot) -> Snapshot:
        for number, part in enumerate(snapshot.parts):
            if part not in self._parts and self.documents & self._versions(part.manifest).keys():
                self._parts[part] = self._rewritten(number, part, snapshot)
        parts = [self._parts.get(part, part) for part in snapshot.parts]
        sums = (self._store.parts.sums(part, snapshot.recipe.source) for part in parts)
        return snapshot.model_copy(update={"parts": parts, "index": None, **totals(sums)})

    def _rewritten(self, number: int, part: Part, snapshot: Snapshot) -> Part:
        tables, keys = self._store.parts, Keys(snapshot.recipe, snapshot.fingerprints)
        old_rows, passages = tables.manifest(part.manifest), tables.passages(part.passages)
        vector_keys, vectors_nd = tables.embeddings(part.embeddings)
        kept = [n for n, row in enumerate(old_rows) if row.document not in self.documents]
        rows = [replace(old_rows[n], vector_id=vector_id(number, i)) for i, n in enumerate(kept)]
        embeddings = embeddings_name(keys.embeddings(row.text_key for row in rows))
        vector_keys = [vector_keys[n] for n in kept]
        name, passages = passages_name(rows), [passages[n] for n in kept]
        return Part(
            tables.put_passages(name, passages),
            tables.put_manifest(rows),
            tables.put_embeddings(embeddings, vector_keys, list(vectors_nd[kept])),
            sums_of(rows, snapshot.recipe.source),
            tables.put_keywords(keywords_name(name), passages),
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
