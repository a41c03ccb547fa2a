"""Finds the rows that name a table's columns, also where the markup doesn't say."""

import re
from itertools import takewhile

from lxml.html import HtmlElement

from lorakiln.formats.headers import LONGEST_NAME, guess_header
from lorakiln.formats.html import tree
from lorakiln.formats.html.styles import style
from lorakiln.formats.html.tables import HtmlCell

_NUMBER = re.compile(r"\W{0,3}\d[\d\W]{0,30}(?:[^\W\d]{1,6}\W?)?")
_YEAR = re.compile(r"(?:19|20)\d\d(?:[-/\u2013]\d+)?\W?")
_SPACER = re.compile(r"[$€£¥%()]*")
_SECOND_COLUMN = re.compile(
    r"(?:description|meaning|definition|value|answer|detail|explanation|purpose|effect)s?", re.I
)


def header_rows(rows: list[list[HtmlCell]]) -> list[int]:
    """Returns the numbers of the header's rows, with any title row above them."""
    rows = _without_spacers(rows)
    filled = [number for number, row in enumerate(rows) if any(cell.text for cell in row)]
    wide = [number for number in filled if len(rows[number]) > 1]
    if not wide:
        return [number for number in filled[:1] if _is_marked(rows[number]) and filled[1:]]
    marked = [number for number in wide if _is_marked(rows[number])]
    width = max(rows[number][-1].columns.stop for number in wide)
    top = {*takewhile(set(marked).__contains__, wide)}
    marked = [number for number in marked if number in top or _is_new_header(rows[number], width)]
    if len(marked) == len(wide):  # every cell is a <th>, for its looks
        marked = marked[:1]
    if wide[0] not in marked and len(wide) > 1:
        first, *body = (rows[number] for number in wide[:30])
        if wide[1] in marked or _reads_as_header(first, body, _is_bold_row(first)):
            marked.append(wide[0])
            has_groups = any(len(cell.columns) > 1 or len(cell.rows) > 1 for cell in first)
            is_finer = len(body[0]) > len(first) and len(body) > 1
            if has_groups and is_finer and _reads_as_header(body[0], body[1:], is_bold=False):
                marked.append(wide[1])
    titles = [number for number in filled if number < wide[0]]
    return (titles if wide[0] in marked else []) + marked


def _without_spacers(rows: list[list[HtmlCell]]) -> list[list[HtmlCell]]:
    """Leaves out the columns that only make room, or that hold the signs of amounts."""
    used = {cell.columns.start for row in rows for cell in row if not _SPACER.fullmatch(cell.text)}
    return [[cell for cell in row if cell.columns.start in used] for row in rows]


def _is_new_header(row: list[HtmlCell], width: int) -> bool:
    """Tells a header further down from a row of totals, which may be of <th> too."""
    return row[-1].columns.stop == width and not any(_is_amount(cell.text) for cell in row)


def _is_amount(text: str) -> bool:
    return bool(_NUMBER.fullmatch(text)) and not _YEAR.fullmatch(text)


def _is_marked(row: list[HtmlCell]) -> bool:
    if next(row[-1].element.iterancestors("thead", "table")).tag == "thead":
        return True
    named = [cell for cell in row[1:] or row if cell.text]
    return bool(named) and all(cell.element.tag == "th" for cell in named)


def _is_bold_row(row: list[HtmlCell]) -> bool:
    named = [cell for cell in row if cell.text]
    return named[-1] is not row[0] and all(map(_is_bold, named))


def _is_bold(cell: HtmlCell) -> bool:
    row = cell.element.getparent()
    if any("head" in name for each in (row, cell.element) for name in tree.names(each)):
        return True
    if _has_bold_style(row) or _has_bold_style(cell.element):
        return True
    bold = tree.outermost(
        cell.element,
        lambda each: each.tag in ("b", "strong", *tree.HEADINGS) or _has_bold_style(each),
    )
    return sum(map(tree.text_length, bold)) == tree.text_length(cell.element) > 0


def _has_bold_style(element: HtmlElement) -> bool:
    properties = style(element)
    words = f"{properties.get('font-weight')} {properties.get('font')}".split()
    return not {"bold", "bolder", "600", "700", "800", "900"}.isdisjoint(words)


def _reads_as_header(row: list[HtmlCell], body: list[list[HtmlCell]], is_bold: bool) -> bool:
    values = [each[-1].text for each in body if each[-1].text]
    numbers = sum(bool(_NUMBER.fullmatch(value)) for value in values)
    is_pairs = max(map(len, [row, *body])) <= 2
    guess = guess_header(
        is_bold=is_bold,
        is_body_bold=any(_is_bold(each[-1]) for each in body[:-1] or body),  # the last may be a sum
        could_name=_could_name(row, body),
        has_blank_corner=not row[0].text,
        is_over_figures=numbers > max(1, 0.8 * len(values)) and not _YEAR.fullmatch(row[1].text),
        is_pairs=is_pairs and not _SECOND_COLUMN.fullmatch(row[1].text),
    )
    return guess != "none"


def _could_name(row: list[HtmlCell], body: list[list[HtmlCell]]) -> bool:
    """Returns whether a row holds names, and not labels, amounts or values that come again."""
    names = [cell.text for cell in row[1:]]
    if row[0].element.tag == "th" or any(cell.text.endswith(":") for cell in row):
        return False
    if sum(map(bool, names)) <= len(names) / 2 or any(map(_is_amount, names)):
        return False
    if any(len(cell.text) > LONGEST_NAME for cell in row):
        return False
    below = {(cell.columns, cell.text) for each in body for cell in each if len(cell.rows) == 1}
    return not any(cell.text and (cell.columns, cell.text) in below for cell in row[1:])
