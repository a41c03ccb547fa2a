"""The command that says how a store is doing."""

import math
from dataclasses import asdict
from datetime import UTC, datetime
from itertools import islice
from typing import Annotated

from typer import Option

from lorakiln.cli import options
from lorakiln.cli.options import print_json
from lorakiln.progress import clock
from lorakiln.schemas.durations import argument_seconds
from lorakiln.schemas.errors import RefusedError
from lorakiln.schemas.escaping import escaped_line
from lorakiln.schemas.runs import Run

_LISTED = 100


def status(
    store: options.StoreUri,
    runs: Annotated[int, Option(metavar="N", min=0, help="List the last N bakes.")] = 5,
    max_age: Annotated[
        str | None,
        Option(metavar="DURATION", help="Exit 3 if no bake has gone well so recently."),
    ] = None,
    json: options.Json = False,
) -> None:
    """Describe the store's latest snapshot, and its last bakes."""
    from lorakiln.store.runs import succeeded
    from lorakiln.store.store import Store

    limit = None if max_age is None else argument_seconds("--max-age", max_age)
    names = (source := Store(store)).runs.names()
    recent = list(source.runs.read(names[:runs]))
    good = next(source.runs.read(islice(filter(succeeded, names), 1)), None)
    if limit is not None and (names or source.snapshots.highest()):
        _require_fresh(good, next(source.runs.read(names[:1]), None), limit)
    snapshot = source.current()
    stale = source.runs.stale()
    stale_documents = sum(each.documents for each in stale)
    facts = {
        "snapshot": snapshot.number,
        "created": snapshot.created.isoformat(timespec="seconds"),
        "base_model": snapshot.recipe.base.model,
        "base_revision": snapshot.recipe.base.revision,
        "documents": snapshot.documents,
        "passages": snapshot.passages,
        "baked": snapshot.baked,
        "unbaked": snapshot.passages - snapshot.baked - snapshot.failed,
        "failed": snapshot.failed + stale_documents,
        "stale": stale_documents,
        "adapter_bytes": snapshot.adapter_bytes,
        "recall": snapshot.recall and round(snapshot.recall, 4),
        "probe_recall": snapshot.probe_recall and round(snapshot.probe_recall, 4),
        "warmup": snapshot.fingerprints.warmup,
        "scope": snapshot.recipe.train.scope,
        "ask_endpoint": snapshot.recipe.ask.endpoint,
        "augment_endpoint": snapshot.recipe.augment.endpoint,
        "converter": snapshot.recipe.source.converter,
        "pairs_file": snapshot.recipe.source.pairs,
        "corrections": len(source.corrections.read(snapshot.corrections)),
        "query_encoder": "tuned" if snapshot.query_encoder else None,
        "operation": snapshot.operation,
        "oldest": snapshot.oldest,
        "erased": len(snapshot.tombstones),
        "last_good_run": good and good.finished.isoformat(timespec="seconds"),
    }
    parts = (part for part in snapshot.parts if part.sums.failed)
    rows = (row for part in parts for row in source.parts.manifest(part.manifest))
    failed = list(islice((row for row in rows if row.error), min(snapshot.failed, _LISTED)))
    if json:
        quarantine = [
            {"document": row.document, "position": row.position, "error": row.error}
            for row in failed
        ]
        lists = {"quarantine": quarantine, "stale_files": list(map(asdict, stale))}
        listed = [run.model_dump(mode="json") for run in recent]
        print_json(facts | lists | {"runs": listed, "recipe": snapshot.recipe.model_dump()})
    else:
        lines = [(name.replace("_", " "), "-" if v is None else v) for name, v in facts.items()]
        for row in failed:
            lines.append(
                ("quarantined", f"passage {row.position + 1} of {row.document}: {row.error}")
            )
        lines += [("stale file", f"{s.documents:,} documents: {s.reason}") for s in stale]
        for name, value in [*lines, *(("run", _described(run)) for run in recent)]:
            print(escaped_line(f"{name:<16} {value}"))


def _require_fresh(good: Run | None, last: Run | None, limit: float) -> None:
    age = (datetime.now(UTC) - good.finished).total_seconds() if good else math.inf
    if age > limit:
        found = f"the last good bake was {clock(age)} ago" if good else "no good bake is on record"
        since = f"; the last: {_described(last)}" if last and last.error else ""
        raise RefusedError(f"{found}, and --max-age allows {clock(limit)}{since}")


def _described(run: Run) -> str:
    took = clock((run.finished - run.started).total_seconds())
    if run.error:
        outcome = f"{run.error.kind}: {run.error.message}"
    elif run.committed and run.passages:
        counts = f"{run.passages.trained:,} trained, {run.passages.unbaked:,} unbaked"
        outcome = f"snapshot {run.snapshot}: {counts}, {len(run.problems):,} problems"
    else:
        outcome = "nothing changed"
    return f"{run.finished.isoformat(timespec='seconds')}, took {took}, {outcome}"
