"""Expires old snapshots, and deletes the files that only they needed."""

import re
import time
from collections.abc import Iterable, Sequence
from contextlib import nullcontext, suppress

from lorakiln.objects.base import Entry
from lorakiln.objects.locate import Location
from lorakiln.schemas.durations import Duration, argument_seconds
from lorakiln.schemas.errors import ConfigError, DamagedError
from lorakiln.schemas.results import GcReport
from lorakiln.schemas.snapshot import Snapshot
from lorakiln.store.artefacts import adapter_name, augmentation_name
from lorakiln.store.lease import Lease
from lorakiln.store.parallel import in_parallel
from lorakiln.store.runs import succeeded
from lorakiln.store.store import Store

UNCOMMITTED_SECONDS = 7 * 86400
"""The work of an interrupted bake is kept this long for the next bake."""
KEPT_RUNS = 1000
_FOLDERS = (
    "adapters|augmentations|passages|manifests|embeddings|keywords|index|revisions|warmups"
    "|checkpoints|corrections|encoders"
)
_KEYED = re.compile(rf"(?:{_FOLDERS})/(?:\w\w/)?[0-9a-f]{{32}}[./].*")
_TEMPORARY = re.compile(
    rf"(?:(?:{_FOLDERS}|snapshots|runs|sources|tombstones|gaps|marks|logs|imports)/.*)\.[0-9a-f]{{32}}\.tmp"
)


def gc(store: Location, keep: int, *, keep_for: Duration = 0, dry_run: bool = False) -> GcReport:
    """Expires a store's old snapshots, and deletes the files that only they needed.

    It keeps the last `keep` bakes and rollbacks, and any that was the latest within `keep_for`.
    """
    if keep < 1:
        raise ConfigError(f"keep must be 1 or more, not {keep}")
    since = time.time() - argument_seconds("keep_for", keep_for)
    target = Store(store)
    target.current()
    with Lease(target, "gc") as lease:
        if not dry_run:
            lease.acquire()
        history = target.snapshots.history(latest := target.current())
        first = _first_kept(history, keep, since)
        sweep, expired = Sweep(target, history[first:]), _referenced_by(target, history[:first])
        garbage = [
            entry
            for entry in sweep.unneeded
            if entry.name in expired
            or entry.name in sweep.pending
            or is_temporary(entry.name)
            or entry.modified < time.time() - UNCOMMITTED_SECONDS
        ]
        oldest, number = history[first].number, latest.number
        if not dry_run:
            record = latest.following("gc", oldest=oldest) if garbage or first else None
            sweep.commit_and_delete(lease, record, garbage)
            number = (record or latest).number
            list(in_parallel(target.files.delete, _old_runs(target)))
    return GcReport(number, oldest, len(garbage), sum(entry.size for entry in garbage))


def _old_runs(store: Store) -> list[str]:
    names = store.runs.names()
    last_good = next(filter(succeeded, names), None)
    return [name for name in names[KEPT_RUNS:] if name != last_good]


def _first_kept(history: list[Snapshot], keep: int, since: float) -> int:
    """Returns the index of the oldest snapshot to keep. Only bakes and rollbacks count."""
    states = [n for n, each in enumerate(history) if each.operation in ("bake", "rollback")]
    first = states[-keep] if len(states) >= keep else 0
    while first and history[first].created.timestamp() > since:
        first -= 1
    return first


def _referenced_by(store: Store, snapshots: Iterable[Snapshot], strict: bool = False) -> set[str]:
    """Returns the names of the files that the snapshots need.

    An unbaked passage needs the files that it will have, which a bake may have made already. Unless
    `strict`, a damaged table is skipped.
    """
    names, manifests, tables = set(), set(), set()
    for snapshot in snapshots:
        names |= {file.uri for file in snapshot.files()}
        manifests |= {part.manifest for part in snapshot.parts}
        tables.add(snapshot.corrections)
    skipping_damage = nullcontext() if strict else suppress(DamagedError)
    for manifest in manifests:
        with skipping_damage:
            for row in store.parts.manifest(manifest):
                names |= {adapter_name(row.adapter_key), augmentation_name(row.augmentation_key)}
    for table in tables:
        with skipping_damage:
            names |= {each.adapter.uri for each in store.corrections.read(table) if each.adapter}
    return names


def is_temporary(name: str) -> bool:
    return bool(_TEMPORARY.fullmatch(name))


class Sweep:
    """Finds and deletes unneeded files under the lease, but never a record or a foreign file."""

    def __init__(self, store: Store, kept: Sequence[Snapshot]) -> None:
        """Lists what none of the `kept` snapshots needs. The last of them must be the latest."""
        self._store = store
        needed = _referenced_by(store, kept[-1:], strict=True) | _referenced_by(store, kept[:-1])
        if warmup := store.warmups.latest():
            needed |= {warmup.file.uri, warmup.examples.uri}
        self.unneeded = [
            entry
            for entry in store.files.entries("")
            if entry.name not in needed
            and (_KEYED.fullmatch(entry.name) or is_temporary(entry.name))
        ]
        self._notes = store.garbage.read()
        self.pending = {name for note in self._notes.values() for name in note}
        """Names the files that an interrupted sweep had listed for deletion."""

    def commit_and_delete(
        self, lease: Lease, record: Snapshot | None, garbage: Sequence[Entry]
    ) -> None:
        """Commits and then deletes, so that a bake that counts on these files loses its commit."""
        notes = list(self._notes)
        if garbage:
            notes.append(self._store.garbage.put([entry.name for entry in garbage]))
        if record:
            self._store.snapshots.commit(record)
        list(in_parallel(lease.delete, (entry.name for entry in garbage)))
        self._store.garbage.clear(notes)
