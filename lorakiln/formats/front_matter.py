"""Reads the fields at the top of a Markdown file: YAML, TOML, or something close to either."""

import re
import tomllib
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import yaml

_BLOCK = re.compile(
    r"\A(?:---[ \t]*\n(?P<yaml>.*?)\n(?:---|\.\.\.)|\+\+\+[ \t]*\n(?P<toml>.*?)\n\+\+\+)"
    r"[ \t]*(?:\n|\Z)",
    re.DOTALL,
)
_ENTRY_START = re.compile(r"\n(?![\s\]-])")
_ENTRY = re.compile(r"(\w[\w.-]*) *(?::(?!//)|=)(.*)", re.DOTALL)


@dataclass(frozen=True)
class FrontMatter:
    body: str
    """The text after it."""
    fields: dict[Any, Any] = field(default_factory=dict)
    warnings: tuple[str, ...] = ()
    """Each quotes a line of it that is no field."""

    @property
    def title(self) -> str:
        title = self.fields.get("title")
        return " ".join(title.split()) if isinstance(title, str) else ""


def front_matter(text: str) -> FrontMatter:
    """Returns the fields and the text after them. Values in YAML stay strings, as written."""
    if not (match := _BLOCK.match(text)) or not (language := match.lastgroup):
        return FrontMatter(text)
    block, body = match[language], text[match.end() :].strip()
    if fields := _parsed(block, language):
        return FrontMatter(body, fields)
    # One stray colon or quote must not lose the other fields, so each is read alone.
    unread = []
    for entry in map(str.strip, _ENTRY_START.split(block)):
        if named := _ENTRY.fullmatch(entry):
            alone = _parsed(entry.expandtabs(2), language)
            fields |= alone or {named[1]: _unquoted(named[2].strip())}
        elif entry and not entry.startswith("#"):
            unread.append(entry)
    if len(unread) >= len(fields):  # a pair of rules around ordinary text
        return FrontMatter(text)
    said = (f"left out {line[:80]!r} of its front matter, which is no field" for line in unread)
    return FrontMatter(body, fields, tuple(said))


def _parsed(block: str, language: str) -> dict[Any, Any]:
    with suppress(yaml.YAMLError, tomllib.TOMLDecodeError, RecursionError):
        fields = tomllib.loads(block) if language == "toml" else yaml.load(block, yaml.BaseLoader)
        if isinstance(fields, dict):
            return fields
    return {}


def _unquoted(value: str) -> str | list[str]:
    if value.startswith("[") and "]" not in value[:-1]:
        return [item.strip().strip("\"'") for item in value.strip("[]").split(",")]
    quote = value[:1]
    is_quoted = quote in "\"'" and (value.endswith(quote) or value.count(quote) == 1)
    return value[1:].removesuffix(quote) if is_quoted else value
