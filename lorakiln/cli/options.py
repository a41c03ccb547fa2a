"""The options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from lorakiln.cli.logs import LogFormat, use_format
from lorakiln.schemas.asking import DEFAULT_K, DEFAULT_RULE, Rule
from lorakiln.schemas.errors import ConfigError
from lorakiln.schemas.settings import PRESETS, Settings, parse_assignments

Sources = Annotated[
    list[str],
    Argument(metavar="SOURCE", help="The whole corpus: files, folders, URLs, tables."),
]
StoreUri = Annotated[str, Option("--store", metavar="URI", help="A folder, or s3://BUCKET/PREFIX.")]
Preset = Annotated[
    str | None,
    Option(metavar="NAME", help=f"{', '.join(PRESETS)}. Replaces the store's own recipe."),
]
ConfigFile = Annotated[
    Path | None, Option("--config", metavar="FILE", help="YAML settings over the preset.")
]
Assignments = Annotated[
    list[str] | None,
    Option("--set", metavar="KEY=VALUE", help="One setting over all others; repeatable."),
]
Include = Annotated[
    list[str] | None, Option(metavar="PATTERN", help="Read only such files; repeatable.")
]
Exclude = Annotated[
    list[str] | None, Option(metavar="PATTERN", help="Leave such files out; repeatable.")
]
NeverBake = Annotated[
    list[str] | None, Option(metavar="PATTERN", help="Only index such documents; repeatable.")
]
K = Annotated[
    int | None,
    Option("-k", metavar="N", help=f"Passages to retrieve: the store's, or {DEFAULT_K}."),
]
Compose = Annotated[
    Rule | None,
    Option(help=f"How to use several adapters: the store's rule, or {DEFAULT_RULE}."),
]
AskConfig = Annotated[
    Path | None, Option("--config", metavar="FILE", help="YAML ask settings over the store's.")
]
AskSettings = Annotated[
    list[str] | None,
    Option("--set", metavar="ask.KEY=VALUE", help="Over the store's setting; repeatable."),
]
Documents = Annotated[
    list[str] | None,
    Option("--document", metavar="ID", help="Use only these; * is a wildcard; repeatable."),
]
Metadata = Annotated[
    list[str] | None,
    Option("--metadata", metavar="NAME=VALUE", help="Use only such documents; repeatable."),
]
MaxTokens = Annotated[
    int | None, Option(metavar="N", help="The longest answer. Unset, it is ask.max_tokens.")
]
BaseModel = Annotated[
    str | None, Option(metavar="NAME", help="Another copy of the store's base model.")
]
Logs = Annotated[
    LogFormat,
    Option(
        "--log-format",
        envvar="LORAKILN_LOG_FORMAT",
        callback=use_format,
        is_eager=True,
        help="json gives one object a line on standard error.",
    ),
]
QUESTION_LOG = Option(
    metavar="URI", envvar="LORAKILN_QUESTION_LOG", help="The folder or prefix that servers log to."
)
Json = Annotated[bool, Option("--json", help="Print one JSON object, also on failure.")]


def layers(
    config: Path | None, assignments: list[str] | None, **patterns: list[str] | None
) -> list[Settings]:
    """Returns the settings of --config, of --set and of flags such as --include, in that order."""
    given = {f"source.{name}": list(filter(None, v)) for name, v in patterns.items() if v}
    return [config or {}, parse_assignments(assignments or []), given]


def wanted(metadata: list[str] | None) -> dict[str, list[str]]:
    """Parses --metadata into the values that each name may have."""
    values: dict[str, list[str]] = {}
    for each in metadata or ():
        name, equals, value = each.partition("=")
        if not equals:
            raise ConfigError(f"--metadata takes NAME=VALUE, not {each!r}")
        values.setdefault(name, []).append(value)
    return values
