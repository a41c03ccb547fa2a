"""The command that takes adapters out of a store."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from lorakiln.cli import options
from lorakiln.cli.options import print_json
from lorakiln.schemas.errors import ConfigError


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
