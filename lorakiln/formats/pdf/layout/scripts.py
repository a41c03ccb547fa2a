"""Marks superscripts and subscripts, so that 10^5 is not 105 and a footnote joins no number."""

import re
from collections.abc import Iterator
from itertools import groupby

from lorakiln.formats.pdf.content.glyphs import Glyph, text_of
from lorakiln.formats.scripts import IN_PDF, subscript, superscript

_TAKES_A_POWER = re.compile(r"(?<![\d.,])10$|(?<![^\W\d])([kcdmµn]?m|ft|in|yd|mi|s|[A-Za-z])$")


def mark_scripts(glyphs: list[Glyph]) -> None:
    """Rewrites each script in place, and mends the line, which PDFium often breaks at one."""
    notes = set(_mark_notes(glyphs))
    joined: dict[float, float] = {}
    for start, end in _scripts(glyphs):
        base, run, after = glyphs[start - 1], glyphs[start:end], glyphs[end : end + 2]
        before, text = text_of(glyphs[max(start - 5, 0) : start]), text_of(run)
        gap = run[0].box.left - base.box.right
        following = text_of(after) if after and _follows(run[-1], after[0], base) else ""
        marked = _marked(before, text, following, run[0].y > base.y, notes)
        if marked == text and run[0].line == base.line:
            continue
        for glyph in run:
            joined[glyph.line] = joined.get(base.line, base.line)
            glyph.text, glyph.y, glyph.size, glyph.spaced = "", base.y, base.size, False
        run[0].text, run[0].spaced = marked, gap > 0.2 * base.size and marked[0] != " "
        if following:
            joined[after[0].line] = joined[run[0].line]
            gap = after[0].box.left - run[-1].box.right
            after[0].spaced = gap > 0.15 * base.size or following[0].isdigit()
    for glyph in glyphs:
        glyph.line = joined.get(glyph.line, glyph.line)


def _marked(before: str, text: str, following: str, raised: bool, notes: set[str]) -> str:
    """Returns a script as plain text. Only its place tells a numerator or a note from a power."""
    if not raised:
        return subscript(before, text)
    if text.isdigit() and re.match(r"\u2044|/\d", following) and not before.endswith("10"):
        return f" {text}"
    if (marked := superscript(before, text, IN_PDF)) == text:
        return text
    if re.fullmatch(r"[\[(]?\d+[\])]", text):
        return f" [{text.strip('[]()')}]"
    is_power = _TAKES_A_POWER.search(before) and (before[-1:].isdigit() or text in ("2", "3"))
    is_note = set(re.split(r", ?", text)) <= notes and not is_power
    return f" [{text}]" if is_note else marked


def _scripts(glyphs: list[Glyph]) -> Iterator[tuple[int, int]]:
    start = 1
    while start < len(glyphs):
        base, first, end = glyphs[start - 1], glyphs[start], start + 1
        if _is_script(first, base) and -0.3 < _gap(base, first) < 0.4:
            while end < len(glyphs) and _continues(glyphs[end - 1], glyphs[end]):
                end += 1
            if end - start <= 16:
                yield start, end
            end += 1
        start = end


def _mark_notes(glyphs: list[Glyph]) -> Iterator[str]:
    """Brackets and yields the marks that lines start with, as a footnote's first line does."""
    start = 0
    for _, group in groupby(glyphs, lambda glyph: glyph.line):
        line = list(group)
        first, ahead = line[0], glyphs[start : start + 4]
        mid_line = start > 0 and _follows(glyphs[start - 1], first, glyphs[start - 1], 0.7)
        start += len(line)
        end = next((n for n in range(1, len(ahead)) if not _continues(*ahead[n - 1 : n + 1])), 0)
        mark, base = text_of(ahead[:end]), ahead[end]
        if mid_line or not re.fullmatch(r"\d+|[a-z]", mark):
            continue
        if first.y > base.y and _is_script(first, base) and -0.3 < _gap(ahead[end - 1], base) < 2:
            for glyph in ahead[:end]:
                glyph.text, glyph.y, glyph.size, glyph.line = "", base.y, base.size, base.line
            first.text, base.spaced = f"[{mark}]", True
            yield mark
        elif len(line) > 12 and base.text.isupper() and first.size < glyphs[0].size:
            yield mark


def _is_script(glyph: Glyph, base: Glyph) -> bool:
    if not (glyph.upright and base.upright and glyph.style.colour and base.size):
        return False  # the sizes and baselines in an OCR layer are guesses
    rise, scale = (glyph.y - base.y) / base.size, glyph.size / base.size
    if 0.35 < scale < 0.88:
        return 0.15 < rise < 0.7 or -0.4 < rise < -0.08
    digits = glyph.text.isdigit() and base.text.isdigit() and _gap(base, glyph) < 0.1
    return digits and 0.88 <= scale <= 1 and 0.25 < rise < 0.6


def _gap(left: Glyph, right: Glyph) -> float:
    return (right.box.left - left.box.right) / max(left.size, right.size, 1)


def _continues(last: Glyph, glyph: Glyph) -> bool:
    level = abs(glyph.y - last.y) < 0.1 * last.size and abs(glyph.size - last.size) < 0.5
    return level and -0.5 < _gap(last, glyph) < 0.5


def _follows(last: Glyph, glyph: Glyph, base: Glyph, tolerance: float = 0.15) -> bool:
    return abs(glyph.y - base.y) < tolerance * base.size and -0.5 < _gap(last, glyph) < 1.5
