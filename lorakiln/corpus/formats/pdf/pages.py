"""Extracts the lines on a PDF's pages.

PDFium runs in a process of its own, where a crash, an endless page or a bomb costs one file.
"""

import json
import os
import signal
import subprocess
import sys
from dataclasses import dataclass

from lorakiln.corpus import limits

REFUSED = 2


@dataclass(frozen=True)
class Line:
    text: str
    size: float  # of the font, in points
    top: float  # the first baseline, up from the foot of the page
    bottom: float  # the last baseline, which differs where a hyphenated word joins two lines


@dataclass(frozen=True)
class Page:
    lines: list[Line]
    bookmarks: list[tuple[int, str]]  # the level and name of each that leads here
    is_picture: bool  # one image covers most of the page


def pdf_pages(data: bytes) -> list[Page]:
    command = [sys.executable, "-P", "-m", "lorakiln.corpus.formats.pdf.worker"]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    done = subprocess.run(command, input=data, env=environment, capture_output=True, check=False)
    if done.returncode == -signal.SIGALRM:
        raise ValueError(
            f"a page takes longer than the limit of {limits.PDF_PAGE_SECONDS} s; export it again"
        )
    if done.returncode == REFUSED:
        raise ValueError(done.stderr.decode(errors="replace").splitlines()[-1])
    if done.returncode:
        raise ValueError(
            f"it crashed the PDF reader (status {done.returncode}), or needs more than the limit "
            f"of {limits.PDF_MEMORY // limits.MIB:,} MiB of memory; export it again"
        )
    return [
        Page([Line(**line) for line in page["lines"]], page["bookmarks"], page["is_picture"])
        for page in map(json.loads, done.stdout.splitlines())
    ]
