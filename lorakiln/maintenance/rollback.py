"""Makes an earlier snapshot the latest again, by a new commit."""

import logging
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace

from lorakiln.objects.locate import Location
from lorakiln.queries.rewording import is_same
from lorakiln.schemas.errors import DamagedError, RefusedError
from lorakiln.schemas.records import File, ManifestRow, StoredAdapter, StoredCorrection
from lorakiln.schemas.results import Relabelled, RollbackReport
from lorakiln.schemas.snapshot import Part, Snapshot, sums_of, totals
from lorakiln.store.files import REMEDY
from lorakiln.store.index import index_key, index_name, put_index
from lorakiln.store.lease import Lease
from lorakiln.store.parallel import in_parallel
from lorakiln.store.recovery import Recovery
from lorakiln.store.store import Store

log = logging.getLogger(__name__)

_ENCODERS = ("query_encoder", "retrofit")
_STATE = ("recipe", "fingerprints", "warmup", "parts", "index", "corrections", *_ENCODERS)


def rollback(store: Location, to: int, *, drop_corrections: bool = False) -> RollbackReport:
    """Makes snapshot `to` and its recipe the latest again. An erased document stays erased.

    The corrections that were made since stay too, unless `drop_corrections` is set.
    """
    target = Store(store)
    with suppress(DamagedError):  # a wrong number needs no lease to be told so
        target.snapshots.earlier(target.current(past_damage=True), to)
    with Lease(target, "rollback") as lease:
        lease.acquire()
        number, latest = target.snapshots.highest(), target.current(past_damage=True)
        recovery = Recovery(target, latest)
        wanted = _restorable(target, recovery, latest, to)
        state = {name: getattr(wanted, name) for name in _STATE}
        present, held = recovery.snapshot(latest.number), recovery.held()
        changes = _Changes(target, wanted, present)
        corrections = held if wanted == present else target.corrections.read(wanted.corrections)
        later = _beyond(held, corrections)
        if later and not drop_corrections:
            kept = [_fitted(target, each, wanted, changes.former_ids) for each in later]
            replaced = {c for c in _beyond(corrections, held) if any(_replaces(k, c) for k in kept)}
            corrections = [each for each in corrections if each not in replaced] + kept
            state["corrections"] = target.corrections.put(corrections)
        report = RollbackReport(
            snapshot=number,
            committed=False,
            restored=to,
            kept_corrections=[] if drop_corrections else [each.id for each in later],
            dropped_corrections=[each.id for each in later] if drop_corrections else [],
            returned_corrections=[each.id for each in _beyond(corrections, held)],
            returned_documents=changes.removed(),
            relabelled=changes.relabelled(),
        )
        state["tombstones"] = recovery.tombstones
        if recovery.is_changed:
            revised = list(recovery.revised.values())
            state["revisions"] = target.snapshots.put_revisions(revised) if revised else None
        if latest.number == number and all(getattr(latest, n) == v for n, v in state.items()):
            return report
        if recovery.gaps:
            target.snapshots.tombstones.gaps.put(recovery.gaps)
            log.warning(
                "a lost record had erased a document; bakes know it only while it is unchanged "
                "and was the only one, so run `erase` for it again before the next bake"
            )
        sums = (part.sums for part in wanted.parts)
        record = latest.following("rollback", number=number + 1, **state, **totals(sums))
        return replace(report, snapshot=target.snapshots.commit(record).number, committed=True)


class _Changes:
    """Compares the documents of an earlier snapshot with those of the latest."""

    def __init__(self, store: Store, wanted: Snapshot, latest: Snapshot) -> None:
        self._then, self._now = _documents(store, wanted, latest), _documents(store, latest, wanted)
        gone = {row.document_hash: id for id, row in self._then.items() if id not in self._now}
        self.former_ids = {
            id: gone[row.document_hash]
            for id, row in self._now.items()
            if row.document_hash in gone and id not in self._then
        }
        """Maps each document that was renamed since to the id that it had."""

    def removed(self) -> list[str]:
        return sorted(self._then.keys() - self._now.keys() - {*self.former_ids.values()})

    def relabelled(self) -> list[Relabelled]:
        found = []
        for id, now in self._now.items():
            then = self._then.get(self.former_ids.get(id, id))
            if then and then.metadata != now.metadata:
                found.append(Relabelled(then.document, _labels(now), _labels(then)))
        return sorted(found, key=lambda each: each.document)


def _restorable(store: Store, recovery: Recovery, latest: Snapshot, to: int) -> Snapshot:
    wanted = recovery.snapshot(to)
    if to == latest.number and not recovery.opens(wanted):
        log.warning("snapshot %d needs a repair; run `lorakiln verify`, and then bake", to)
        return wanted  # there may be no better one, and no bake starts from a damaged record
    if recovery.holds_erased(wanted):
        raise RefusedError(f"snapshot {to} holds what was erased; run that `erase` again first")
    try:
        if not recovery.opens(wanted):  # a lost record may have deleted what the latest shares
            list(in_parallel(store.files.read, (part.passages for part in wanted.parts)))
        return _checked(store, wanted, recovery.snapshot(latest.number))
    except DamagedError as error:
        cause = str(error).removesuffix(REMEDY)
        raise RefusedError(f"snapshot {to} can't be restored: {cause}") from error


def _checked(store: Store, wanted: Snapshot, latest: Snapshot) -> Snapshot:
    """Returns `wanted` after checking the files that the latest snapshot doesn't have.

    A file that a repair made again has the same name and other bytes, and is taken as it now is.
    """
    files = {file.uri: file for file in latest.files()}
    in_use = _readable_rows(store, (part.manifest for part in latest.parts))
    adapters = {row.adapter.file.uri: row.adapter for row in in_use if row.adapter}

    def file(old: File) -> File:
        if old.uri not in files:
            store.files.read(old)
        return files.get(old.uri, old)

    def adapter(row: ManifestRow) -> StoredAdapter | None:
        if row.adapter and row.adapter.file.uri not in adapters:
            store.files.read(row.adapter.file)
        return row.adapter and adapters.get(row.adapter.file.uri, row.adapter)

    def part(old: Part) -> Part:
        rows = store.parts.manifest(manifest := files.get(old.manifest.uri, old.manifest))
        now = [replace(r, adapter=a) for r, a in zip(rows, in_parallel(adapter, rows), strict=True)]
        manifest = manifest if now == rows else store.parts.put_manifest(now)
        sums = sums_of(now, wanted.recipe.source)
        keywords = file(old.keywords)
        return Part(file(old.passages), manifest, file(old.embeddings), sums, keywords)

    parts = list(map(part, wanted.parts))
    embeddings, index = [part.embeddings for part in parts], None
    if wanted.index and wanted.index.uri == index_name(index_key(embeddings)):
        index = file(wanted.index)
    elif wanted.passages:  # an erase has dropped it, or a repair has outdated it
        index = put_index(store, embeddings)
    warmup = wanted.warmup and replace(wanted.warmup, file=file(wanted.warmup.file))
    for encoder in filter(None, (wanted.query_encoder, wanted.retrofit)):
        file(encoder)
    corrections = store.corrections.read(wanted.corrections)
    list(in_parallel(store.files.read, (each.adapter for each in corrections if each.adapter)))
    return wanted.model_copy(update={"parts": parts, "index": index, "warmup": warmup})


def _readable_rows(store: Store, manifests: Iterable[File]) -> Iterator[ManifestRow]:
    """Yields the rows of all but the damaged manifests, which may be why we roll back."""
    for manifest in manifests:
        with suppress(DamagedError):
            yield from store.parts.manifest(manifest)


def _documents(store: Store, snapshot: Snapshot, other: Snapshot) -> dict[str, ManifestRow]:
    """Returns a row of each of the snapshot's documents, but for the parts that both have."""
    manifests = {p.manifest for p in snapshot.parts} - {p.manifest for p in other.parts}
    return {row.document: row for row in _readable_rows(store, manifests)}


def _labels(row: ManifestRow) -> dict[str, list[str]]:
    values = defaultdict(list)
    for name, value in row.metadata:
        values[name].append(value)
    return dict(values)


def _beyond(some: list[StoredCorrection], others: list[StoredCorrection]) -> list[StoredCorrection]:
    """Returns those of some corrections that the others lack, or word differently."""
    said = {(each.id, each.question, each.answer) for each in others}
    return [each for each in some if (each.id, each.question, each.answer) not in said]


def _fitted(
    store: Store, correction: StoredCorrection, wanted: Snapshot, former_ids: dict[str, str]
) -> StoredCorrection:
    """Gives a correction its document's former id, and drops an adapter that won't serve."""
    adapter, document = None, correction.document
    with suppress(DamagedError):
        if correction.adapter and correction.base == wanted.fingerprints.warmed_up:
            store.files.read(correction.adapter)
            adapter = correction.adapter
    return replace(correction, document=former_ids.get(document or "", document), adapter=adapter)


def _replaces(new: StoredCorrection, old: StoredCorrection) -> bool:
    are_apart = new.is_apart_from(old.document)
    return new.id == old.id or (not are_apart and is_same(new.question, old.question))
