"""Extracts the lines on a PDF's pages.

PDFium runs in a process of its own, where a crash, an endless page or a bomb costs one file.
"""

import json
import os
import re
import signal
import subprocess
import sys
from dataclasses import dataclass
from typing import Any, Literal

from lorakiln.formats import limits
from lorakiln.formats.errors import FormatError
from lorakiln.formats.headers import Header

REFUSED = 2
CONTENTS_ENTRY = re.compile(
    r"(?:(?:[.\u00b7\u2024] ?){4}|\u2026 ?\u2026)\s?(\d{1,4}|[ivxlIVXL]{1,6}|\w{1,2}-\d{1,3})$"
)

Omission = Literal[
    "hidden", "struck", "table", "form", "digit", "formula", "picture", "margin", "inverted"
]


@dataclass(frozen=True)
class Table:
    rows: list[list[str]]
    header: Header  # whether the first row names the columns
    edges: list[float]  # left and right


@dataclass(frozen=True, eq=False)
class Line:
    text: str  # a tab is a wide gap, and U+0002 a hyphen at the end of a printed line
    size: float  # of the font, in points
    top: float  # the first baseline, up from the foot of the page
    bottom: float  # the last baseline, which differs where a hyphenated word joins two lines
    left: float = 0
    in_figure: bool = False
    table: Table | None = None  # a whole table stands among the lines as one of them


@dataclass(frozen=True)
class Page:
    lines: list[Line]
    bookmarks: list[tuple[int, str]]  # the level and name of each that leads here
    is_picture: bool  # one image covers most of the page
    foot: float
    head: float
    omissions: list[Omission]


def pdf_pages(data: bytes) -> list[Page]:
    command = [sys.executable, "-P", "-m", "lorakiln.formats.pdf.worker"]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    done = subprocess.run(command, input=data, env=environment, capture_output=True, check=False)
    if done.returncode == -signal.SIGALRM:
        raise FormatError(
            f"a page takes longer than the limit of {limits.PDF_PAGE_SECONDS} s; export it again"
        )
    if done.returncode == REFUSED:
        raise FormatError(done.stderr.decode(errors="replace").splitlines()[-1])
    if done.returncode:
        raise FormatError(
            f"it crashed the PDF reader (status {done.returncode}), or needs more than the limit "
            f"of {limits.PDF_MEMORY // limits.MIB:,} MiB of memory; export it again"
        )
    return [_page(**json.loads(page)) for page in done.stdout.splitlines()]


def _page(lines: list[dict[str, Any]], **fields: Any) -> Page:
    return Page([_line(**line) for line in lines], **fields)


def _line(table: dict[str, Any] | None, **fields: Any) -> Line:
    return Line(**fields, table=Table(**table) if table else None)
