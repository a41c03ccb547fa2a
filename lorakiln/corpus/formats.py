"""Which kind of file a name stands for."""

from pathlib import PurePosixPath

_TABLES = (".jsonl", ".ndjson", ".json", ".parquet")
_SUFFIXES = (".txt", ".md", ".markdown", *_TABLES)
FORMATS = f"lorakiln reads {', '.join(_SUFFIXES)}"


def is_known(name: str) -> bool:
    return PurePosixPath(name).suffix.lower() in _SUFFIXES


def is_table(name: str) -> bool:
    """Whether its documents are rows with ids of their own."""
    return PurePosixPath(name).suffix.lower() in _TABLES
