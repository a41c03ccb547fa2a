"""Turns bytes into Markdown or rows, and imports nothing else of lorakiln.

This module tells a file's format from its name. `submit` imports it, so it imports no parser.
"""

from pathlib import PurePosixPath

HTML = (".html", ".htm", ".xhtml")
_TABLES = (".xlsx", ".csv", ".tsv", ".jsonl", ".ndjson", ".json", ".parquet")
_KNOWN = (".txt", ".md", ".markdown", ".mdx", ".rst", *HTML, ".pdf", ".docx", ".pptx", *_TABLES)
FORMATS = f"lorakiln reads {', '.join(_KNOWN)}, each also with .gz"


def suffix_of(name: str) -> str:
    return PurePosixPath(name.lower().removesuffix(".gz")).suffix


def is_known(name: str) -> bool:
    return suffix_of(name) in _KNOWN


def is_table(name: str) -> bool:
    """Returns whether the file may hold many documents, each with an id of its own."""
    return suffix_of(name) in _TABLES
