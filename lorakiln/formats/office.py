"""Writes the formatted runs, paragraphs and rows of laid-out files as Markdown."""

from collections.abc import Iterable, Sequence
from itertools import groupby
from typing import NamedTuple

from lorakiln.formats.markdown import escaped
from lorakiln.formats.scripts import IN_OFFICE, subscript, superscript, would_join
from lorakiln.formats.symbol_fonts import signs_of


class TextRun(NamedTuple):
    text: str
    struck: bool = False
    shift: int = 0
    """The side of the baseline: 1 in a superscript, and -1 in a subscript."""
    font: str = ""


def text_of(runs: Iterable[TextRun]) -> str:
    """Joins the runs that aren't struck. A raised or lowered number never joins the one before."""
    parts = [""]
    for shift, group in groupby((r for r in runs if r.text and not r.struck), lambda r: r.shift):
        text = "".join(run.text.translate(signs_of(run.font, "office")) for run in group)
        if shift > 0:
            text = superscript(parts[-1], text, IN_OFFICE)
        elif shift < 0:
            text = subscript(parts[-1], text)
        elif would_join(parts[-1], text):
            text = f" {text}"
        parts.append(text)
    return "".join(parts)


def paragraph(text: str) -> str:
    return "\n".join(escaped(" ".join(line.split())) for line in text.splitlines() if line.strip())


def table_row(cells: Iterable[str]) -> str:
    return "| " + " | ".join(" ".join(cell.split()).replace("|", "\\|") for cell in cells) + " |"


def some(names: Sequence[object]) -> str:
    """Lists the first few names and counts the rest, for a warning."""
    first = ", ".join(map(str, names[:5]))
    return f"{first} and {len(names) - 5:,} more" if len(names) > 5 else first
