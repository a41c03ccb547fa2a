"""Writes a table as one line a row, with every value under its own column."""

from bisect import bisect_left
from dataclasses import dataclass
from itertools import groupby

from lxml.html import HtmlElement

from lorakiln.formats.html import tree
from lorakiln.formats.html.inline import inline_text, verbatim

UNREAD = "data-lorakiln-unread"
"""The attribute of a cell that holds only an icon without a text."""
_ROLES = {"table": "table", "grid": "table", "row": "tr", "cell": "td", "gridcell": "td"}
_ROLES |= {"columnheader": "th", "rowheader": "th"}
_LONGEST_ACROSS, _LONGEST_DOWN = 120, 400  # characters of a merged cell that is repeated in full
_MOST_GROWTH = 30  # times that repeating may multiply the number of cells


@dataclass(frozen=True)
class HtmlCell:
    element: HtmlElement
    text: str
    rows: range
    columns: range
    below: str
    """The text that a merged cell has in the rows after its first."""


def tag_aria_tables(page: HtmlElement) -> None:
    """Gives a table's own tags to one that is built of other elements with roles."""
    for table in page.iter("div"):
        if table.get("role") in ("table", "grid"):
            for each in table.iter("div", "span"):
                each.tag = _ROLES.get(each.get("role", ""), each.tag)
                for span in ("rowspan", "colspan"):
                    if f"aria-{span}" in each.attrib:
                        each.set(span, str(tree.integer(each, f"aria-{span}", 1)))


def rows_of(table: HtmlElement) -> list[HtmlElement]:
    found = tree.outermost(table, lambda each: each.tag in ("tr", "table"))
    return [each for each in found if each.tag == "tr"]


def _cells_of(row: HtmlElement) -> list[HtmlElement]:
    """Returns the row's cells, also through a wrapper such as a form, and any stray text."""

    def is_cell(each: HtmlElement) -> bool:
        if each.tag in tree.CELLS:
            return True
        return next(each.iter(*tree.CELLS), None) is None and bool(tree.plain_text(each))

    return list(tree.outermost(row, is_cell))


def has_headings(table: HtmlElement) -> bool:
    """Returns whether the first row is marked up as the names of two or more columns."""
    cells = [cell for row in rows_of(table)[:1] for cell in _cells_of(row)]
    return len(cells) > 1 and all(cell.tag == "th" for cell in cells[1:])


def is_layout(table: HtmlElement) -> bool:
    """Returns whether the table lays out the page, or has cells that can't go on one line."""
    if table.get("role") == "presentation" or len(list(table.iter(*tree.CELLS))) < 2:
        return True
    if any("\n" in verbatim(code).strip() for code in table.iter("pre")):
        return True
    if next(table.iterdescendants("table", *tree.HEADINGS), None) is None:
        return False
    rows = [_cells_of(row) for row in rows_of(table)]
    if len(rows) < 2 or len(table.findall(".//h1")) == 1:
        return True
    longest = max((tree.text_length(cell) for row in rows for cell in row), default=0)
    is_regular = len({len(row) for row in rows}) == 1 and len(rows[0]) > 1
    return longest > (2000 if has_headings(table) else 150 if is_regular else -1)


def grid(rows: list[HtmlElement], spans: bool = True) -> list[list[HtmlCell]] | None:
    """Returns the cells in each row, with those that reach it from above; None if too many."""
    found: list[list[HtmlCell]] = []
    own = [_cells_of(row) for row in rows]
    budget = _MOST_GROWTH * (sum(map(len, own)) + len(rows))
    for _, group in groupby(zip(rows, own, strict=True), lambda pair: _group(pair[0])):
        row: list[HtmlCell] = []
        for _, elements in group:
            number, column = len(found), 0
            above, row = [cell for cell in reversed(row) if number in cell.rows], []
            for element in elements:
                while above and above[-1].columns.start <= column:
                    row.append(above.pop())
                    column = max(column, row[-1].columns.stop)
                height = (tree.integer(element, "rowspan", 1) or len(rows)) if spans else 1
                width = tree.integer(element, "colspan", 1) if spans else 1
                stop = min([column + max(1, width), *(cell.columns.start for cell in above[-1:])])
                row.append(
                    _cell(element, range(number, number + max(1, height)), range(column, stop))
                )
                column = stop
            row += reversed(above)
            found.append(row)
            if (budget := budget - len(row)) < 0:
                return None
    return found


def _cell(element: HtmlElement, rows: range, columns: range) -> HtmlCell:
    text = inline_text(element).replace("|", "\\|")
    is_caption = any(map(tree.is_picture, element.iter("img")))  # it says nothing about a row
    return HtmlCell(element, text, rows, columns, "" if is_caption else _cut(text, _LONGEST_DOWN))


def _group(row: HtmlElement) -> HtmlElement | None:
    """Returns the section that a merged cell can't reach beyond."""
    return next(row.iterancestors("thead", "tbody", "tfoot", "table"), None)


def lines(rows: list[list[HtmlCell]], has_header: bool) -> list[str] | None:
    """Returns each row's line, repeating merged cells; None if that would take too many."""
    starts = sorted({cell.columns.start for row in rows for cell in row})
    budget = _MOST_GROWTH * (sum(map(len, rows)) + len(rows))
    # In a table drawn by hand, rows of one length span a finer grid only to set their widths.
    lengths = {len(row) for row in rows if len(row) > 1}
    is_even = len(lengths) == 1 and all(len(cell.rows) == 1 for row in rows for cell in row)
    is_even = is_even and max(lengths) < len(starts) and not has_header
    result = []
    for number, row in enumerate(rows):
        texts: list[str] = []
        for cell in row:
            first, stop = (bisect_left(starts, x) for x in (cell.columns.start, cell.columns.stop))
            is_whole = len(row) == 1 and stop == len(starts)
            is_labelled_value = len(row) <= 2 and cell is row[-1] and not has_header
            if is_even or is_whole or is_labelled_value:
                stop = first + 1
            if not is_even:
                texts += [""] * (first - len(texts))
            text = cell.text if number == cell.rows.start else cell.below
            texts += [text, *[_cut(text, _LONGEST_ACROSS)] * (stop - first - 1)]
        if (budget := budget - len(texts)) < 0:
            return None
        has_text = any(cell.text for cell in row if cell.rows.start == number)
        result.append(f"| {' | '.join(texts)} |" if has_text else "")
    return result


def _cut(text: str, longest: int) -> str:
    """Returns a long text's first words, never half of one."""
    return text if len(text) <= longest else f"{text[:40].rpartition(' ')[0]} \u2026".lstrip()
