"""Which kind of file a name stands for."""

from enum import Enum, auto
from pathlib import PurePosixPath


class Kind(Enum):
    TEXT = auto()
    MARKDOWN = auto()
    HTML = auto()
    PDF = auto()
    DOCX = auto()
    CSV = auto()
    TSV = auto()
    JSON_LINES = auto()
    JSON = auto()
    PARQUET = auto()


_TABLES = {
    ".csv": Kind.CSV,
    ".tsv": Kind.TSV,
    ".jsonl": Kind.JSON_LINES,
    ".ndjson": Kind.JSON_LINES,
    ".json": Kind.JSON,
    ".parquet": Kind.PARQUET,
}
_KINDS = {
    ".txt": Kind.TEXT,
    ".md": Kind.MARKDOWN,
    ".markdown": Kind.MARKDOWN,
    ".html": Kind.HTML,
    ".htm": Kind.HTML,
    ".xhtml": Kind.HTML,
    ".pdf": Kind.PDF,
    ".docx": Kind.DOCX,
    **_TABLES,
}
FORMATS = f"lorakiln reads {', '.join(_KINDS)}, each also with .gz"


def kind_of(name: str) -> Kind | None:
    return _KINDS.get(PurePosixPath(name.lower().removesuffix(".gz")).suffix)


def is_known(name: str) -> bool:
    return kind_of(name) is not None


def is_table(name: str) -> bool:
    """Whether its documents are rows with ids of their own."""
    return kind_of(name) in _TABLES.values()
