"""Defines what a reader makes of a file that is not Markdown."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Converted:
    title: str
    text: str
    """It is Markdown. A table's row is one line, `| a | b |`, and no rule follows the header."""
    table_headers: frozenset[str] = frozenset()
    """These lines name columns. Chunking repeats those at a table's top in each of its passages."""
    warnings: tuple[str, ...] = ()
    """Each says what was dropped or is doubtful, and on which page. The file's name is added."""
