"""The commands that look into a store: status and export."""

from itertools import islice
from pathlib import Path
from typing import Annotated, Literal

import typer

from lorakiln.cli import options
from lorakiln.cli.options import print_json
from lorakiln.schemas.errors import ConfigError

_LISTED = 100


def status(store: options.StoreUri, json: options.Json = False) -> None:
    """Describe the store's latest snapshot."""
    from lorakiln.store.store import Store

    snapshot = (source := Store(store)).current()
    facts = {
        "snapshot": snapshot.number,
        "created": snapshot.created.isoformat(timespec="seconds"),
        "base_model": snapshot.recipe.base.model,
        "base_revision": snapshot.recipe.base.revision,
        "documents": snapshot.documents,
        "passages": snapshot.passages,
        "baked": snapshot.baked,
        "unbaked": snapshot.passages - snapshot.baked - snapshot.failed,
        "failed": snapshot.failed,
        "adapter_bytes": snapshot.adapter_bytes,
        "recall": snapshot.recall and round(snapshot.recall, 4),
        "probe_recall": snapshot.probe_recall and round(snapshot.probe_recall, 4),
        "warmup": snapshot.fingerprints.warmup,
        "operation": snapshot.operation,
        "oldest": snapshot.oldest,
        "erased": len(snapshot.tombstones),
    }
    rows = (row for part in snapshot.parts for row in source.parts.manifest(part.manifest))
    failed = list(islice((row for row in rows if row.error), min(snapshot.failed, _LISTED)))
    if json:
        quarantine = [
            {"document": row.document, "position": row.position, "error": row.error}
            for row in failed
        ]
        print_json(facts | {"quarantine": quarantine, "recipe": snapshot.recipe.model_dump()})
    else:
        for name, value in facts.items():
            print(f"{name.replace('_', ' '):<14} {'-' if value is None else value}")
        for row in failed:
            print(f"{'quarantined':<14} passage {row.position + 1} of {row.document}: {row.error}")


def export(
    store: options.StoreUri,
    out: Annotated[str, typer.Option(metavar="DIR", help="The local folder to write to.")],
    document: Annotated[
        str | None, typer.Option(metavar="ID", help="Compose this document's adapters.")
    ] = None,
    format: Annotated[
        Literal["peft", "parquet"], typer.Option(help="parquet is one table of all matrices.")
    ] = "peft",
    json: options.Json = False,
) -> None:
    """Write a document's adapter for PEFT, or all adapters as a Parquet table."""
    from lorakiln.serving.export import export_document, export_table
    from lorakiln.store.store import Store

    if (document is None) == (format == "peft"):
        raise ConfigError("give either --document ID or --format parquet")
    if "://" in out:
        raise ConfigError(f"--out takes a local folder, not {out}")
    source, folder = Store(store), Path(out).expanduser().absolute()
    snapshot = source.current()
    if document is None:
        adapters = export_table(source, snapshot, folder)
    else:
        adapters = export_document(source, snapshot, document, folder)
    if json:
        print_json({"snapshot": snapshot.number, "out": str(folder), "adapters": adapters})
    else:
        print(f"Exported {adapters} adapter{'s' * (adapters != 1)} to {folder}")
