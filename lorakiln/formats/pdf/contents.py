"""Drops tables of contents, and shortens the leaders of dots in other lists."""

import re
from dataclasses import replace
from itertools import pairwise

from lorakiln.formats.pdf.headings import heading_key
from lorakiln.formats.pdf.pages import CONTENTS_ENTRY, Line, Page

_LEADER = re.compile(r"\s?(?:(?:[.\u00b7\u2024] ?){6,}|(?:\u2026 ?){3,})")
_TITLE = re.compile(
    "(tableof)?contents|(listof)?(figures|tables)|inhalt(sverzeichnis)?|sommaire|tabledesmatières"
    "|[ií]ndice|contenidos?|sumário|inhoud(sopgave)?|содержание|оглавление|目次|目录"
)


def without_contents(pages: list[Page]) -> list[Page]:
    """Returns the pages without their tables of contents.

    A price list has leaders too, so entries go only under a title or if they name headings.
    """
    keys = {heading_key(line.text) for page in pages for line in page.lines if not _is_entry(line)}
    kept, continues = [], False
    for page in pages:
        lines = page.lines
        entries = [index for index, line in enumerate(lines) if _is_entry(line)]
        if entries:
            titled = any(_TITLE.fullmatch(heading_key(line.text)) for line in lines[: entries[0]])
            names = [heading_key(CONTENTS_ENTRY.sub("", lines[index].text)) for index in entries]
            named = len(names) > 2 and sum(name in keys for name in names if name) > len(names) / 2
            continues = titled or named or (continues and entries[0] < 3)
        continues = continues and _ascend([lines[index] for index in entries])
        if continues:
            dropped = {*entries, *_among(entries, lines)}
            lines = [line for index, line in enumerate(lines) if index not in dropped]
        kept.append(replace(page, lines=[_shortened(line) for line in lines]))
    return kept


def _is_entry(line: Line) -> bool:
    return bool(CONTENTS_ENTRY.search(line.text[-20:]))


def _ascend(entries: list[Line]) -> bool:
    numbers = [int(match[0]) for line in entries if (match := re.search(r"\d{1,4}$", line.text))]
    return bool(entries) and sum(a > b for a, b in pairwise(numbers)) <= len(numbers) / 5


def _among(entries: list[int], lines: list[Line]) -> list[int]:
    """Returns the lines between entries that are a chapter's entry, or the start of a long one."""
    return [
        index
        for above, below in pairwise([entries[0] - 2, *entries])
        for index in range(max(above + 1, 0), below)
        if (below - above == 2 and below != entries[0]) or re.search(r"\t\d+$", lines[index].text)
        if not lines[index].table
    ]


def _shortened(line: Line) -> Line:
    return replace(line, text=_LEADER.sub(" ... ", line.text))
