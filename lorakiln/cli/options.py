"""The arguments that several commands share, and the way they all print."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer

from lorakiln.schemas.settings import PRESETS, Settings, parse_assignments

Sources = Annotated[
    list[str],
    typer.Argument(metavar="SOURCE...", help="The whole corpus: files, folders, s3:// prefixes."),
]
StoreUri = Annotated[
    str, typer.Option("--store", metavar="URI", help="A folder, or s3://BUCKET/PREFIX.")
]
Preset = Annotated[
    str | None,
    typer.Option(metavar="NAME", help=f"{', '.join(PRESETS)}. Replaces the store's own recipe."),
]
ConfigFile = Annotated[
    Path | None, typer.Option("--config", metavar="FILE", help="YAML settings over the preset.")
]
Assignments = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="One setting over all others; repeatable."),
]
K = Annotated[int, typer.Option("-k", metavar="N", help="How many passages to retrieve.")]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object, also on failure.")]


def layers(config: Path | None, assignments: list[str] | None) -> list[Settings]:
    return [config or {}, parse_assignments(assignments or [])]


def print_json(value: Any) -> None:
    print(json.dumps(value))
