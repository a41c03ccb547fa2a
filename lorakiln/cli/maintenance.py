"""The commands that look after a store: verify, rollback, gc and erase."""

import logging
from dataclasses import asdict
from typing import Annotated, Any

from typer import Option

import lorakiln
from lorakiln.cli import options
from lorakiln.cli.options import print_json
from lorakiln.cli.questions import QUESTION_LOG
from lorakiln.schemas.errors import RefusedError
from lorakiln.schemas.escaping import escaped_line
from lorakiln.schemas.records import CORRECTION_ID

log = logging.getLogger(__name__)


def verify(store: options.StoreUri, json: options.Json = False) -> None:
    """Check the latest snapshot's files. The next bake repairs what is found."""
    report = lorakiln.verify(store)
    if report.problems:
        for problem in report.problems[1:]:
            log.error("%s", problem)
        raise RefusedError(
            f"{len(report.problems):,} of snapshot {report.snapshot}'s files failed the check, and "
            f"the next bake repairs what it can; the first: {report.problems[0]}"
        )
    _print(report, json, f"Snapshot {report.snapshot} is whole: {report.files:,} files checked.")


def rollback(
    store: options.StoreUri,
    to: Annotated[int, Option(metavar="N", help="The snapshot to go back to.")],
    json: options.Json = False,
) -> None:
    """Commit an earlier snapshot's documents, adapters and recipe again."""
    report = lorakiln.rollback(store, to)
    start = "Committed snapshot" if report.committed else "Nothing changed: the latest is snapshot"
    _print(report, json, f"{start} {report.snapshot}, which equals snapshot {to}.")


def gc(
    store: options.StoreUri,
    keep: Annotated[int, Option(metavar="N", help="Keep the last N bakes and rollbacks.")],
    keep_for: Annotated[
        str, Option(metavar="DURATION", help="And any that was the latest so recently.")
    ] = "0",
    dry_run: Annotated[bool, Option("--dry-run", help="Count, and delete nothing.")] = False,
    json: options.Json = False,
) -> None:
    """Expire old snapshots, and delete the files that only they need."""
    report = lorakiln.gc(store, keep, keep_for=keep_for, dry_run=dry_run)
    text = (
        f"{'Would delete' if dry_run else 'Deleted'} {report.files:,} files "
        f"({report.bytes / 1e6:,.1f} MB), leaving snapshots {report.oldest} to {report.snapshot}."
    )
    _print(report, json, text)


def erase(
    document: str,
    store: options.StoreUri,
    undo: Annotated[
        bool, Option("--undo", help="Let later bakes take the document again.")
    ] = False,
    question_log: Annotated[str | None, QUESTION_LOG] = None,
    json: options.Json = False,
) -> None:
    """Remove a document or a correction, and all that learned it, from every snapshot."""
    report = lorakiln.erase(document, store, undo=undo, question_log=question_log)
    text = (
        f"Erased {', '.join(report.documents)}: {report.snapshots:,} snapshots revised, "
        f"{report.files:,} files deleted."
        + f" Removed {report.log_rows:,} rows from the question log." * bool(question_log)
        + " Bakes will skip it." * (not document.startswith(CORRECTION_ID))
    )
    _print(report, json, f"The next bake may take {document} again." if undo else text)


def _print(report: Any, json: bool, text: str) -> None:
    if json:
        print_json(asdict(report))
    else:
        print(escaped_line(text))
