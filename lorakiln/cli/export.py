"""The command that takes adapters out of a store."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Literal

from typer import Option

from lorakiln.cli import options
from lorakiln.cli.output import counted, show
from lorakiln.schemas.errors import ConfigError


def export(
    store: options.StoreUri,
    out: Annotated[
        str, Option(metavar="DIR", help="A local folder; {name} is the adapter's name.")
    ],
    document: Annotated[
        str | None, Option(metavar="ID", help="Export this document's one adapter.")
    ] = None,
    question: Annotated[
        str | None, Option(metavar="TEXT", help="Export the one that answers this.")
    ] = None,
    format: Annotated[
        Literal["peft", "gguf", "parquet"],
        Option(help="gguf adds a file for llama.cpp. parquet is one table of all matrices."),
    ] = "peft",
    k: options.K = None,
    compose: options.Compose = None,
    metadata: options.Metadata = None,
    config: options.AskConfig = None,
    settings: options.AskSettings = None,
    base_model: options.BaseModel = None,
    json: options.Json = False,
) -> None:
    """Write one adapter for PEFT, vLLM or llama.cpp, or all adapters as a Parquet table."""
    from lorakiln.answering.request import AskRequest
    from lorakiln.answering.snapshot import SnapshotView
    from lorakiln.maintenance.export import export_document, export_question, export_table
    from lorakiln.retrieval.filtering import Filter

    if (document is not None) + (question is not None) + (format == "parquet") != 1:
        raise ConfigError("give either --document ID, --question TEXT or --format parquet")
    if question is None and (k is not None or compose or metadata or config or settings):
        raise ConfigError("-k, --compose, --metadata, --config and --set go with --question")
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
