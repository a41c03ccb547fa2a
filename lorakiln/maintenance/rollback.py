"""Makes an earlier snapshot the latest again, by a new commit."""

import logging
from contextlib import suppress
from dataclasses import replace

from lorakiln.maintenance.carryover import Carryover
from lorakiln.objects.locate import Location
from lorakiln.schemas.errors import DamagedError, RefusedError
from lorakiln.schemas.records import File, ManifestRow, StoredAdapter
from lorakiln.schemas.results import RollbackReport
from lorakiln.schemas.snapshot import Part, Snapshot, sums_of, totals
from lorakiln.store.files import REMEDY
from lorakiln.store.index import index_key, index_name, put_index
from lorakiln.store.lease import Lease
from lorakiln.store.parallel import in_parallel
from lorakiln.store.recovery import Recovery
from lorakiln.store.store import Store

log = logging.getLogger(__name__)

_STATE = ("recipe", "fingerprints", "warmup", "parts", "index", "corrections", "query_encoder")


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
        carryover = Carryover(target, wanted, recovery.snapshot(latest.number), recovery.held())
        corrections, later = carryover.earlier, [each.id for each in carryover.later]
        if later and not drop_corrections:
            state["corrections"] = target.corrections.put(corrections := carryover.corrections())
        report = RollbackReport(
            snapshot=number,
            committed=False,
            restored=to,
            kept_corrections=[] if drop_corrections else later,
            dropped_corrections=later if drop_corrections else [],
            returned_corrections=carryover.returned(corrections),
            returned_documents=carryover.returned_documents(),
            relabelled=carryover.relabelled(),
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
        sums = (part.sums for part in wanted.parts if part.sums)
        record = latest.following("rollback", number=number + 1, **state, **totals(sums))
        return replace(report, snapshot=target.snapshots.commit(record).number, committed=True)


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
    adapters = {
        row.adapter.file.uri: row.adapter for row in _readable_rows(store, latest) if row.adapter
    }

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
        keywords = old.keywords and file(old.keywords)
        return Part(file(old.passages), manifest, file(old.embeddings), sums, keywords)

    parts = list(map(part, wanted.parts))
    embeddings, index = [part.embeddings for part in parts], None
    if wanted.index and wanted.index.uri == index_name(index_key(embeddings)):
        index = file(wanted.index)
    elif wanted.passages:  # an erase has dropped it, or a repair has outdated it
        index = put_index(store, embeddings)
    warmup = wanted.warmup and replace(wanted.warmup, file=file(wanted.warmup.file))
    if wanted.query_encoder:
        file(wanted.query_encoder)
    corrections = store.corrections.read(wanted.corrections)
    list(in_parallel(store.files.read, (each.adapter for each in corrections if each.adapter)))
    return wanted.model_copy(update={"parts": parts, "index": index, "warmup": warmup})


def _readable_rows(store: Store, snapshot: Snapshot) -> list[ManifestRow]:
    """Returns the manifests' rows, or none if one is damaged, which may be why we roll back."""
    try:
        return [row for part in snapshot.parts for row in store.parts.manifest(part.manifest)]
    except DamagedError:
        return []
