"""Gives each visible cell of a sheet its text, which a merged cell has in every place it covers."""

from bisect import bisect_left, bisect_right

from openpyxl.utils import get_column_letter

from lorakiln.formats import limits
from lorakiln.formats.office import some
from lorakiln.formats.xlsx.sheets import Sheet, SheetRows

_GROWTH = 20  # merges may repeat this many times the sheet's own text


def visible_rows(sheet: Sheet, warnings: list[str]) -> SheetRows:
    """Returns the rows in order. A merged cell is the same object in each of its places."""
    hidden_rows, hidden_columns = sheet.hidden_rows, sheet.hidden_columns
    used = {column for cells in sheet.rows.values() for column in cells}
    for what, names in {
        "rows": sorted(hidden_rows & sheet.rows.keys()),
        "columns": [get_column_letter(column) for column in sorted(hidden_columns & used)],
    }.items():
        if names:
            warnings.append(f"sheet {sheet.name!r}: left out the hidden {what} {some(names)}")
    rows = {
        number: {column: cell for column, cell in cells.items() if column not in hidden_columns}
        for number, cells in sorted(sheet.rows.items())
        if number not in hidden_rows
    }
    numbers, columns = list(rows), sorted(used - hidden_columns)
    size = sum(len(cell.text) + 3 for cells in sheet.rows.values() for cell in cells.values())
    room = limits.MIB + _GROWTH * size
    for left, top, right, bottom in sheet.merges:
        if cell := sheet.rows.get(top, {}).get(left):
            down, across = _between(numbers, top, bottom), _between(columns, left, right)
            if (room := room - (len(down) * len(across) * (len(cell.text) + 3))) < 0:
                warnings.append(f"sheet {sheet.name!r}: merged cells are too large to repeat")
                break
            cell = cell._replace(width=len(across))
            for row in down:
                rows[numbers[row]].update((columns[column], cell) for column in across)
    return {number: dict(sorted(cells.items())) for number, cells in rows.items() if cells}


def _between(values: list[int], first: int, last: int) -> range:
    return range(bisect_left(values, first), bisect_right(values, last))
