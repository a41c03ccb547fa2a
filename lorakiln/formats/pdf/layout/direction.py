"""Puts right-to-left text in reading order. PDFium does so run by run, and reverses ligatures."""

import re
import unicodedata
from itertools import groupby, pairwise

from lorakiln.formats.pdf.content.glyphs import Glyph, text_of

_RIGHT_TO_LEFT = re.compile("[\u05d0-\u05f2\u0620-\u064a\u066e-\u06d3\ufb1d-\ufdff\ufe70-\ufefc]")
_LAM_ALEF = re.compile("\u0644[\u0622\u0623\u0625\u0627]")
_MIRRORED = dict(zip("()[]", ")(][", strict=True))
# In a line's shape, R and L are letters by their direction, D is a digit and N is anything else.
_NUMBER = "D+(?:[.,:/-]D+)*%?"
_LEFT_TO_RIGHT_RUN = re.compile(f"(?:{_NUMBER})?L(?:[^R]*L)?(?:[ -]?{_NUMBER})?|{_NUMBER}")
_RIGHT_TO_LEFT_RUN = re.compile("R(?:[^L]*R)?")


def is_right_to_left(text: str) -> bool:
    return 2 * len(_RIGHT_TO_LEFT.findall(text)) > sum(map(str.isalpha, text))


def in_reading_order(glyphs: list[Glyph]) -> list[Glyph]:
    if not _RIGHT_TO_LEFT.search(page := text_of(glyphs)):
        return glyphs
    _mend_ligatures(glyphs)
    ordered, brackets, backwards = [], [], is_right_to_left(page)
    for _, group in groupby(glyphs, lambda glyph: glyph.line):
        line = list(group)
        shape = "".join(map(_kind, line))
        is_mixed = re.search("[LD]", shape) or any(map(_is_mark, line))
        if "R" in shape and is_mixed and all(glyph.upright for glyph in line):
            line = _reordered(line, _runs_backwards(line, backwards))
        if "R" in shape:
            brackets.append([glyph for glyph in line if glyph.text in _MIRRORED])
        ordered += line
    # Whether a bracket comes mirrored depends on the program that wrote it.
    if sum(1 if line[0].text in ")]" else -1 for line in brackets if len(line) > 1) > 0:
        for glyph in (glyph for line in brackets for glyph in line):
            glyph.text = _MIRRORED[glyph.text]
    for order, glyph in enumerate(ordered):
        glyph.order = order
    return ordered


def _runs_backwards(line: list[Glyph], page_does: bool) -> bool:
    kinds = (_kind(glyph) for glyph in sorted(line, key=lambda glyph: glyph.box.left))
    letters = [kind for kind in kinds if kind in "LR"]
    share = letters.count("R") / len(letters)
    if letters[0] == letters[-1] == ("R" if share > 0.5 else "L"):
        return share > 0.5
    return share > (0.2 if page_does else 0.7)


def _mend_ligatures(glyphs: list[Glyph]) -> None:
    groups = (list(group) for _, group in groupby(glyphs, lambda glyph: glyph.box))
    ligatures = [each for each in groups if len(_RIGHT_TO_LEFT.findall(text_of(each))) > 1]
    # A font that maps ligatures to presentation forms gets them back in the right order.
    in_order = any(_LAM_ALEF.fullmatch(text_of(each)) for each in ligatures)
    for ligature in ligatures:
        letters = [glyph.text for glyph in reversed(ligature)]
        if not in_order or _LAM_ALEF.fullmatch("".join(letters)):
            for glyph, letter in zip(ligature, letters, strict=True):
                glyph.text = letter


def _is_mark(glyph: Glyph) -> bool:
    return bool(unicodedata.combining(glyph.text))


def _kind(glyph: Glyph) -> str:
    text = glyph.text[:1]
    if _RIGHT_TO_LEFT.match(text):
        return "R"
    if text.isalnum():
        return "D" if text.isdigit() else "L"
    return text if text and text in ".,:/-%" else "N"


def _reordered(line: list[Glyph], backwards: bool) -> list[Glyph]:
    """Orders a line of both directions by where its glyphs are, and spaces it by their gaps."""
    letters = (glyph for glyph in line if not _is_mark(glyph))
    clusters = [list(group) for _, group in groupby(letters, lambda glyph: glyph.box)]
    clusters.sort(key=lambda cluster: cluster[0].centre[0])
    for mark in filter(_is_mark, line):
        min(clusters, key=lambda each: abs(each[0].centre[0] - mark.centre[0])).append(mark)
    cells, edge = [clusters[0]], clusters[0][0].box.right
    for _, cluster in pairwise(clusters):
        box = cluster[0].box
        cells += [[], cluster] if box.left - edge > 0.15 * cluster[0].size else [cluster]
        edge = max(edge, box.right)
    shape = "".join(_kind(cell[0]) if cell else " " for cell in cells)
    whole = [(0, len(cells))]
    for start, end in (
        whole if backwards else [m.span() for m in _RIGHT_TO_LEFT_RUN.finditer(shape)]
    ):
        for run in _LEFT_TO_RIGHT_RUN.finditer(shape, start, end):
            cells[run.start() : run.end()] = cells[run.start() : run.end()][::-1]
        cells[start:end] = cells[start:end][::-1]
    for before, cell in pairwise([[], *cells]):
        for index, glyph in enumerate(cell):
            glyph.spaced = not (before or index)
    return [glyph for cell in cells for glyph in cell]
