"""Holds what the readers of workbooks, presentations and other laid-out files do alike."""

import re
import zipfile
from collections.abc import Iterable, Sequence
from itertools import groupby
from typing import NamedTuple
from xml.parsers import expat

from lorakiln.formats.markdown import escaped
from lorakiln.formats.ooxml import COMPOUND_FILE, check_package

_READS_RIGHT_UNRAISED = re.compile(r"\s*(?:st|nd|rd|th|TM|[®™©°*†‡]*)\s*")
# These fonts draw a symbol for a letter, or for the same code in the private use area.
_SYMBOLS = {
    font: {ord(key) + base: sign for key, sign in zip(*pairs, strict=True) for base in (0, 0xF000)}
    for font, pairs in {
        "wingdings": ("üûþýxo¨qàèßáâ", "✓✗☑☒☒☐☐☐→→←↑↓"),
        "wingdings 2": ("POQRST£", "✓✗☒☑☒☒☐"),
        "webdings": ("ar", "✓✗"),
        "symbol": ("mWDbp£³±»°®", "μΩΔβπ≤≥±≈°→"),
    }.items()
}


class Run(NamedTuple):
    text: str
    struck: bool = False
    shift: int = 0
    """It is positive in a superscript, and negative in a subscript."""
    font: str = ""


def check_file(data: bytes, kind: str) -> None:
    if data.startswith(COMPOUND_FILE):
        raise ValueError(f"it is encrypted, or in the old format; save it as {kind}, unprotected")
    try:
        check_package(data)
    except (zipfile.BadZipFile, expat.ExpatError) as error:
        raise ValueError(f"it is no {kind} file, or is damaged ({error}); save it again") from None


def text_of(runs: Iterable[Run]) -> str:
    """Joins the runs that aren't struck. A raised or lowered number never joins the one before."""
    parts = [""]
    for shift, group in groupby((r for r in runs if r.text and not r.struck), lambda r: r.shift):
        text = "".join(run.text.translate(_SYMBOLS.get(run.font.lower(), {})) for run in group)
        if shift > 0 and not _READS_RIGHT_UNRAISED.fullmatch(text):
            text = f"^{text.lstrip()}"
        elif shift < 0 and parts[-1][-1:].isdigit() and text[0].isdigit():
            text = f"_{text}"
        elif not shift and len(parts) > 1 and parts[-1][-1].isdigit() and text[0].isdigit():
            text = f" {text}"
        parts.append(text)
    return "".join(parts)


def paragraph(text: str) -> str:
    return "\n".join(escaped(" ".join(line.split())) for line in text.splitlines() if line.strip())


def table_row(cells: Iterable[str]) -> str:
    return "| " + " | ".join(" ".join(cell.split()).replace("|", "\\|") for cell in cells) + " |"


def some(names: Sequence[object]) -> str:
    """Lists the first few, for a warning."""
    return ", ".join(map(str, names[:5])) + f" and {len(names) - 5:,} more" * (len(names) > 5)
