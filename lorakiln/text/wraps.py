"""Tells a file's line wraps from the breaks that mean something, as in lists, tables and code.

Only answers go by it. No cut of a passage and no training sample does, so its rules may change.
"""

import re
from collections.abc import Iterator
from itertools import accumulate

from lorakiln.text.sentences import UNSPACED

_NARROWEST = 40
"""A shorter line was wrapped only if the next one plainly goes on with its sentence."""
_FENCE = re.compile(r"\s*(?:(?:[-*+]|\d+[.)]) +)?(`{3,}|~{3,})[^`]*$")
_VERBATIM = re.compile(r"^\s*(?:\||\$ |>>> |#{1,6} |>|!!! |[-=*_]{3,}\s*$)|\s\|\s|\S\t")
_BULLET = re.compile(r"\s*(?:[-*+\u2022]|[a-z]\)) ")
_NUMBER = re.compile(r"\s*(\d{1,9})[.)] ")
_FIELD = re.compile(r"[^\s:][^:.]{0,40}: ")
_HARD_BREAK = re.compile(r"(?:  |[\\{}])\r?$")
_STOP = re.compile(r"[.!?:\u0964\u061f][\"'\u201d\u2019)\]*_]{0,4}(?:\s|$)|[\u3002\uff01\uff1f]")
_UNSPACED = re.compile(f"[{UNSPACED}\u3000-\u303f\uff00-\uffef]{{2}}")


def flowed(text: str) -> str:
    """Returns the text with spaces for its wraps, so that offsets into it hold for the original."""
    letters = list(text)
    for start, end in _wraps(text):
        letters[start:end] = " " * (end - start)
    return "".join(letters)


def unwrapped(text: str, start: int = 0, end: int | None = None) -> str:
    """Returns `text[start:end]` with its wrapped lines joined."""
    pieces, end = [], len(text) if end is None else end
    for left, right in _wraps(text):
        if start < left and right < end:
            gap = "" if _UNSPACED.match(text[left - 1] + text[right]) else " "
            pieces += [text[start:left], gap]
            start = right
    return "".join(pieces) + text[start:end]


def _wraps(text: str) -> Iterator[tuple[int, int]]:
    """Yields the span of each wrap, with the spaces around it."""
    lines = text.split("\n")
    starts = [0, *accumulate(len(line) + 1 for line in lines)]
    for first, *others in _paragraphs(lines):
        is_item = bool(_BULLET.match(lines[first]) or _NUMBER.match(lines[first]))
        last_stop = max((n for n in others if _STOP.search(lines[n])), default=-1)
        for n in others:
            before, line = lines[n - 1].rstrip(), lines[n]
            hangs = is_item and line[0].isspace()
            # Commands, addresses and words in a column don't end as a sentence does.
            if (hangs or n <= last_stop) and _goes_on(before, line):
                yield starts[n - 1] + len(before), starts[n + 1] - 1 - len(line.lstrip())


def _goes_on(before: str, line: str) -> bool:
    if _FIELD.match(before) and _FIELD.match(line):
        return False
    return len(before) >= _NARROWEST or not (line[0].isupper() or before.endswith(":"))


def _paragraphs(lines: list[str]) -> Iterator[list[int]]:
    """Yields the line numbers of each paragraph of prose, and of each item of a list."""
    own: list[int] = []
    fence, is_code, items = "", False, _numbered_items(lines)
    for n, (before, line) in enumerate(zip(["", *lines], lines, strict=False)):
        marker = _FENCE.match(line)
        is_item = n in items or bool(_BULLET.match(line))
        may_be_code = is_code or (not is_item and before.strip()[-1:] in ("", ":"))
        is_code = may_be_code and line.startswith(("    ", "\t"))
        is_prose = line.strip() and not (fence or marker or is_code or _VERBATIM.search(line))
        if own and (is_item or not is_prose or _HARD_BREAK.search(before)):
            yield own
            own = []
        if is_prose:
            own.append(n)
        if marker and marker[1].startswith(fence):
            fence = "" if fence else marker[1]
    if own:
        yield own


def _numbered_items(lines: list[str]) -> set[int]:
    """Finds the lines that begin an item, unlike the "2009." that ends a wrapped sentence.

    An item follows the end of a sentence, or counts along with the numbered line next to it.
    """
    numbered = [(n, int(m[1])) for n, line in enumerate(lines) if (m := _NUMBER.match(line))]
    items: set[int] = set()
    counted: set[int] = set()
    for place, (n, number) in enumerate(numbered):
        before = lines[n - 1].strip() if n else ""
        is_open = before and not (_STOP.match(before[-1]) or _VERBATIM.search(before))
        following = [each - number for _, each in numbered[place + 1 : place + 2]]
        begins = number < 100 and following in ([0], [1])
        if not is_open or begins or {number - 1, number} & counted:
            items.add(n)
            counted.add(number)
    return items
