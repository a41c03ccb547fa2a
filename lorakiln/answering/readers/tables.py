"""Finds the row and the column of a table that a question names."""

import re
from collections.abc import Sequence

from lorakiln.answering.readers.context import Piece
from lorakiln.text.english import plain, stems

_UNIT = re.compile(r"(.*?)(?: ?\(([^()]{1,12})\)| in (\w?[A-Z]{1,6}\w{0,3}(?<![a-z]{3})))")
"""Matches a name that ends in its unit, as "Memory (GiB)" and "Memory in GB" do."""


def named_row(question: str, pieces: Sequence[Piece]) -> Piece | None:
    """Returns the one row whose first cell the question spells out most fully, if there is one.

    Words that the whole table is about count least, as "Forecast" does in that product's quotas.
    """
    asked = stems(question)
    keys = {row: _name(row.cells[0][1]) for row in pieces if row.cells[1:]}
    named = {row: key for row, key in keys.items() if key and key <= asked}
    sizes = {row: (len(key - stems(row.about)), len(key)) for row, key in named.items()}
    longest = [row for row, size in sizes.items() if size == max(sizes.values())]
    return longest[0] if len(longest) == 1 else None


def named_cell(question: str, row: Piece) -> str | None:
    """Returns the cell with its unit, which may be empty, or None if its column isn't plain."""
    (_, key), *values = row.cells
    asked = stems(question) - _name(key)
    shares = [len(_name(name) & asked) / max(1, len(_name(name))) for name, _ in values]
    if len(values) > 1 and (max(shares) < 0.5 or shares.count(max(shares)) > 1):
        return None
    name, value = values[shares.index(max(shares))]
    unit = _UNIT.fullmatch(name) or _UNIT.fullmatch(key)
    return f"{value} {unit[2] or unit[3]}" if unit and value[-1:].isdigit() else value


def _name(cell: str) -> set[str]:
    return stems(match[1] if (match := _UNIT.fullmatch(cell)) else plain(cell))
