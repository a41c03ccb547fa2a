"""Expires old snapshots, and deletes the files that only they needed."""

import time

from lorakiln.maintenance.sweep import Sweep, is_temporary, named_by
from lorakiln.objects.locate import Location
from lorakiln.schemas.durations import Duration, argument_seconds
from lorakiln.schemas.errors import ConfigError
from lorakiln.schemas.results import GcReport
from lorakiln.schemas.snapshot import Snapshot
from lorakiln.store.lease import Lease
from lorakiln.store.parallel import in_parallel
from lorakiln.store.runs import went_well
from lorakiln.store.store import Store

UNCOMMITTED_SECONDS = 7 * 86400
"""How long the work of an interrupted bake waits for the next."""
KEPT_RUNS = 1000


def gc(store: Location, keep: int, *, keep_for: Duration = 0, dry_run: bool = False) -> GcReport:
    """Keeps the last `keep` bakes and rollbacks, and any that was the latest within `keep_for`."""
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
        sweep, expired = Sweep(target, history[first:]), named_by(target, history[:first])
        doomed = [
            entry
            for entry in sweep.unneeded
            if entry.name in expired
            or entry.name in sweep.condemned
            or is_temporary(entry.name)
            or entry.modified < time.time() - UNCOMMITTED_SECONDS
        ]
        oldest, number = history[first].number, latest.number
        if not dry_run:
            record = latest.following("gc", oldest=oldest) if doomed or first else None
            sweep.carry_out(lease, record, doomed)
            number += bool(record)
            list(in_parallel(target.files.delete, _old_runs(target)))
    return GcReport(number, oldest, len(doomed), sum(entry.size for entry in doomed))


def _old_runs(store: Store) -> list[str]:
    names = store.runs.names()
    last_good = next(filter(went_well, names), None)
    return [name for name in names[KEPT_RUNS:] if name != last_good]


def _first_kept(history: list[Snapshot], keep: int, since: float) -> int:
    """The records of gc and erase don't count, since they bring no new state to go back to."""
    states = [n for n, each in enumerate(history) if each.operation in ("bake", "rollback")]
    first = states[-keep] if len(states) >= keep else 0
    while first and history[first].created.timestamp() > since:
        first -= 1
    return first
