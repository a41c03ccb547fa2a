"""Tells the rows that name a sheet's columns from those that hold its values."""

import re

from lorakiln.formats.headers import guess_header
from lorakiln.formats.xlsx.sheets import SheetCell, SheetRow

TALLEST = 6
_AMOUNT = re.compile(r"[-+($€£¥ ]*\d[\d., ]*+[%)€ ]*|[+(]*(?:\d[-(). ]*){9,}")  # or a phone number
_YEAR = re.compile(r"(?:1[89]|2[01])\d\d")


def header_height(rows: list[SheetRow], marked: list[bool]) -> int:
    """Returns how many of a table's first rows name its columns. The sheet may mark the last."""
    if len(rows) < 2 or not _starts_with_header(rows, marked):
        return 0
    height, left = 1, min(map(min, rows))
    while height < min(TALLEST, len(rows) - 1):
        above, row = rows[height - 1 : height + 1]
        figures = _figure_columns(rows[height + 1 :])
        is_under_span = any(c.width > 1 and row.get(n, c) is not c for n, c in above.items())
        is_stacked = any(marked[height:TALLEST]) or _is_bold(row) or min(row) > left
        fills_gaps = (figures & row.keys()) - above.keys() and len(_texts(row, figures)) > 1
        if is_lone(row) and min(row) == left:
            break
        if is_under_span:
            counts = min(row) > left and all(cell.is_number for cell in row.values())
            is_header = could_name(row) or counts or (left in row and above.get(left) is row[left])
        else:
            names_figures = could_name(row) and not figures.isdisjoint(row)
            is_header = names_figures and bool(is_stacked or fills_gaps) and not marked[height - 1]
        if not is_header:
            break
        height += 1
    return height


def _starts_with_header(rows: list[SheetRow], marked: list[bool]) -> bool:
    first, below = rows[0], [row for row in rows[1:] if not is_lone(row)]
    has_blank_corner = min(first) > min(map(min, rows))
    guess = guess_header(
        is_marked=marked[0] or (has_blank_corner and any(marked)),
        is_bold=_is_bold(first),
        is_body_bold=all(map(_is_bold, below)),
        could_name=could_name(first),
        has_blank_corner=has_blank_corner,
        is_over_figures=all(row[max(row)].is_number for row in below),
        is_pairs=len({column for row in rows for column in row}) == 2,
    )
    return guess != "none"


def names_anew(row: SheetRow, earlier: list[SheetRow]) -> bool:
    """Says whether a row that could be a header is one, or only the next row after a gap."""
    figures = _figure_columns(earlier)
    named = [cell for column, cell in row.items() if column in figures]
    if named and all(map(_is_amount, named)):  # a total, in bold
        return False
    has_words = any(not cell.is_number and re.search(r"\w\w\w", cell.text) for cell in named)
    has_years = len(named) > 1 and all(_YEAR.fullmatch(cell.text) for cell in named)
    is_wider = not {column for each in earlier for column in each}.issuperset(row)
    return _is_bold(row) or has_words or has_years or is_wider


def names_too_few(header: list[SheetRow], columns: list[int]) -> bool:
    """Detects a banner, or group headings that aren't merged and so miss some of their columns."""
    names = [[row[column] for row in header if column in row] for column in columns]
    texts = {tuple(cell.text for cell in name) for name in names}
    repeats = len(header) > 1 and len(texts) < len({tuple(map(id, name)) for name in names})
    return repeats or sum(not name for name in names[1:]) >= max(2, len(columns) / 2)


def could_name(row: SheetRow) -> bool:
    """Detects a row of words, or of years and dates that run along it."""
    figures = {cell.text for cell in row.values() if cell.is_number}
    runs_along = len(figures) > max(1, len(set(map(id, row.values()))) / 2)
    return (not figures or runs_along) and not any(map(_is_amount, row.values()))


def is_lone(row: SheetRow) -> bool:
    """Detects a row of one cell, merged or not."""
    return len(set(map(id, row.values()))) == 1


def _figure_columns(rows: list[SheetRow]) -> set[int]:
    return {column for row in rows for column, cell in row.items() if cell.is_number}


def _texts(row: SheetRow, columns: set[int]) -> set[str]:
    return {cell.text for column, cell in row.items() if column in columns}


def _is_amount(cell: SheetCell) -> bool:
    return bool(_AMOUNT.fullmatch(cell.text)) and not _YEAR.fullmatch(cell.text)


def _is_bold(row: SheetRow) -> bool:
    cells = list(row.values())
    return all(cell.is_bold for cell in cells[1:] or cells)
