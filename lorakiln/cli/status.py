"""The commands that say how a store is doing: status and questions."""

import math
from collections.abc import Iterator
from datetime import UTC, datetime
from itertools import islice
from typing import Annotated

from typer import Option

import lorakiln
from lorakiln.cli import options
from lorakiln.cli.output import show
from lorakiln.progress import clock
from lorakiln.schemas.durations import argument_seconds
from lorakiln.schemas.errors import RefusedError
from lorakiln.schemas.questions import DEFAULT_TOP, QuestionsReport
from lorakiln.schemas.runs import Run

_MOST_QUARANTINED = 100
_SHOWN_CHARACTERS = 200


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
        "adapter_endpoint": snapshot.recipe.ask.adapter_endpoint,
        "augment_endpoint": snapshot.recipe.augment.endpoint,
        "converter": snapshot.recipe.source.converter,
        "pairs_file": snapshot.recipe.source.pairs,
        "corrections": len(source.corrections.read(snapshot.corrections)),
        "query_encoder": "tuned" if snapshot.query_encoder else None,
        "retrofit": "trained" if snapshot.retrofit else None,
        "operation": snapshot.operation,
        "oldest": snapshot.oldest,
        "erased": len(snapshot.tombstones),
        "last_good_run": good and good.finished.isoformat(timespec="seconds"),
    }
    parts = (part for part in snapshot.parts if part.sums.failed)
    rows = (row for part in parts for row in source.parts.manifest(part.manifest))
    failed = list(
        islice((row for row in rows if row.error), min(snapshot.failed, _MOST_QUARANTINED))
    )
    quarantine = [
        {
            "document": r.document,
            "passage": r.position + 1,
            "position": r.position,
            "error": r.error,
        }
        for r in failed
    ]
    details = {
        "quarantine": quarantine,
        "stale_files": stale,
        "runs": [run.model_dump(mode="json") for run in recent],
        "recipe": snapshot.recipe.model_dump(),
    }
    lines = [(name.replace("_", " "), "-" if v is None else v) for name, v in facts.items()]
    for row in failed:
        lines.append(("quarantined", f"passage {row.position + 1} of {row.document}: {row.error}"))
    lines += [("stale file", f"{each.documents:,} documents: {each.reason}") for each in stale]
    lines += [("run", _described(run)) for run in recent]
    show(facts | details, (f"{name:<16} {value}" for name, value in lines), json)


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


def questions(
    store: options.StoreUri,
    question_log: Annotated[str, options.QUESTION_LOG],
    since: Annotated[
        str | None, Option(metavar="DURATION", help="Count only the last, say, 7d.")
    ] = None,
    top: Annotated[int, Option(metavar="N", min=1, help="The length of each list.")] = DEFAULT_TOP,
    json: options.Json = False,
) -> None:
    """Show the hot passages, the unanswered questions and the disliked answers."""
    report = lorakiln.questions(store, question_log, since=since, top=top)
    show(report, _lists(report), json)


def _lists(report: QuestionsReport) -> Iterator[str]:
    yield (
        f"{report.questions:,} questions, {report.answered:,} answered; "
        f"{report.up:,} answers liked, {report.down:,} disliked."
    )
    if report.hot:
        yield from ("", f"Hot passages (about {report.break_even} questions repay a bake)")
        yield f"{'questions':>11}  {'repaid':>6}  {'state':<5}  passage"
    for hot in report.hot:
        share, state = hot.questions / report.break_even, "baked" if hot.baked else "text"
        place = f"{_start(hot.document)}, passage {hot.passage}"
        yield f"{hot.questions:>11,}  {share:>6.0%}  {state:<5}  {place}"
    if report.unanswered:
        yield from ("", "Unanswered questions")
    for group in report.unanswered:
        yield f"{group.count:>11,}  {_start(group.question)}"
    if report.disliked:
        yield from ("", "Disliked answers")
    for each in report.disliked:
        texts = {"question": each.question, "answer": each.answer, "comment": each.comment}
        texts |= {"from": ", ".join(each.documents)}
        yield f"  {each.time}  {_start(each.id)}"
        yield from (f"{name:>11}  {_start(text)}" for name, text in texts.items() if text)


def _start(text: str) -> str:
    return f"{text[:_SHOWN_CHARACTERS]}..." if len(text) > _SHOWN_CHARACTERS else text
