"""The commands that look after a store: verify, rollback, gc, erase and export."""

import logging
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Literal

from typer import Option

import lorakiln
from lorakiln.cli import options
from lorakiln.cli.output import LISTED, counted, show
from lorakiln.schemas.errors import ConfigError, RefusedError
from lorakiln.schemas.records import CORRECTION_ID
from lorakiln.schemas.results import RollbackReport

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
    show(report, [f"Snapshot {report.snapshot} is whole: {report.files:,} files checked."], json)


def rollback(
    store: options.StoreUri,
    to: Annotated[int, Option(metavar="N", help="The snapshot to go back to.")],
    drop_corrections: Annotated[
        bool, Option("--drop-corrections", help="Drop the corrections that were made since.")
    ] = False,
    json: options.Json = False,
) -> None:
    """Commit an earlier snapshot's documents, adapters and recipe again."""
    report = lorakiln.rollback(store, to, drop_corrections=drop_corrections)
    show(report, _effects(report), json)


def _effects(report: RollbackReport) -> Iterator[str]:
    start = "Committed snapshot" if report.committed else "Nothing changed: the latest is snapshot"
    but = " but for its corrections" if report.kept_corrections else ""
    yield f"{start} {report.snapshot}, which equals snapshot {report.restored}{but}."
    lists = {
        "Kept the later corrections (--drop-corrections drops them)": report.kept_corrections,
        "Dropped the later corrections": report.dropped_corrections,
        "Brought back the removed corrections": report.returned_corrections,
        "Brought back the removed documents": report.returned_documents,
    }
    for heading, ids in lists.items():
        if ids:
            more = f" and {len(ids) - LISTED:,} more" if len(ids) > LISTED else ""
            yield f"{heading}: {', '.join(ids[:LISTED])}{more}."
    if report.relabelled:
        yield "These documents have their earlier metadata again, which may loosen access to them:"
    for each in report.relabelled:
        changes = (
            f"{name} {_values(each.before, name)} -> {_values(each.after, name)}"
            for name in sorted({*each.before, *each.after})
            if each.before.get(name) != each.after.get(name)
        )
        yield f"  {each.document}: {'; '.join(changes)}"


def _values(metadata: dict[str, list[str]], name: str) -> str:
    return ", ".join(metadata.get(name, ["(none)"]))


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
    show(report, [text], json)


def erase(
    document: str,
    store: options.StoreUri,
    undo: Annotated[
        bool, Option("--undo", help="Let later bakes take the document again.")
    ] = False,
    question_log: Annotated[str | None, options.QUESTION_LOG] = None,
    leave: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="Accept that this stays, though it may hold the text."),
    ] = None,
    json: options.Json = False,
) -> None:
    """Remove a document or a correction, and all that learned it, from every snapshot."""
    report = lorakiln.erase(
        document, store, undo=undo, question_log=question_log, leave=leave or ()
    )
    text = (
        f"Erased {', '.join(report.documents)}: {report.snapshots:,} snapshots revised, "
        f"{report.files:,} files deleted."
    )
    if question_log or report.log_rows:
        text += f" Removed {report.log_rows:,} rows from the question log."
    if not document.startswith(CORRECTION_ID):
        text += " Bakes will skip it."
    show(report, [f"The next bake may take {document} again." if undo else text], json)


def export(
    store: options.StoreUri,
    out: Annotated[
        str,
        Option(
            metavar="DIR",
            help="A local folder, where {name} is the adapter's name. A catalog may be on s3://.",
        ),
    ],
    document: Annotated[
        str | None, Option(metavar="ID", help="Export this document's one adapter.")
    ] = None,
    question: Annotated[
        str | None, Option(metavar="TEXT", help="Export the one that answers this.")
    ] = None,
    format: Annotated[
        Literal["peft", "gguf", "parquet", "catalog"],
        Option(
            help="gguf adds a file for llama.cpp. parquet is one table of all matrices. "
            "catalog keeps a PEFT folder for each adapter in step with the store."
        ),
    ] = "peft",
    k: options.K = None,
    compose: options.Compose = None,
    metadata: options.Metadata = None,
    config: options.AskConfig = None,
    settings: options.AskSettings = None,
    base_model: options.BaseModel = None,
    json: options.Json = False,
) -> None:
    """Write one adapter for PEFT, vLLM or llama.cpp, or all of them as a catalog or a table."""
    from lorakiln.answering.request import AskRequest
    from lorakiln.answering.snapshot import SnapshotView
    from lorakiln.fleet.catalog import export_catalog
    from lorakiln.maintenance.export import export_document, export_question, export_table
    from lorakiln.retrieval.filtering import Filter

    if (document is not None) + (question is not None) + (format in ("parquet", "catalog")) != 1:
        raise ConfigError("give either --document ID, --question TEXT or --format parquet|catalog")
    if question is None and (k is not None or compose or metadata or config or settings):
        raise ConfigError("-k, --compose, --metadata, --config and --set go with --question")
    if format == "catalog":
        report = export_catalog(SnapshotView(store, base_model), out)
        changes = f"{report.written} written, {report.removed} removed"
        has = f"{report.out} has the {counted(report.adapters, 'adapter')}"
        return show(asdict(report), [f"{has} of snapshot {report.snapshot}: {changes}"], json)
    if "://" in out:
        raise ConfigError(f"--out takes a local folder, not {out}")
    view = SnapshotView(store, base_model, config=options.layers(config, settings))
    folder = Path(out).expanduser().absolute()
    if question is not None:
        filter = Filter.of(None, options.wanted(metadata))
        request = AskRequest(question, k=k, rule=compose, filter=filter)
        fields = asdict(export_question(view, request, folder, format == "gguf"))
    elif document is not None:
        fields = asdict(export_document(view, document, folder, format == "gguf"))
    else:
        count = export_table(view, folder)
        fields = {"snapshot": view.snapshot.number, "out": str(folder), "adapters": count}
    named = f", as {fields['name']} of rank {fields['rank']}" if "name" in fields else ""
    adapters = counted(fields["adapters"], "adapter")
    show(fields, [f"Exported {adapters} to {fields['out']}{named}"], json)
