"""Joins the parts of a table that runs over pages."""

from dataclasses import replace

from lorakiln.formats.pdf.pages import Omission, Page, Table


def with_tables_joined(pages: list[Page]) -> list[Page]:
    """Moves the rows that continue a table to its first part, without a repeated header."""
    joined: list[Page] = []
    open_table = None
    for page in pages:
        lines = list(page.lines)
        first = max(lines, key=lambda line: line.top, default=None)
        last = min(lines, key=lambda line: line.bottom, default=None)
        if open_table and first and first.table and _continues(open_table, first.table):
            rows = first.table.rows
            open_table.rows.extend(rows[1:] if rows[0] == open_table.rows[0] else rows)
            lines.remove(first)
        if last is None or last in lines:
            open_table = last.table if last else None
        is_doubtful = any(_lacks_names(line.table) for line in lines if line.table)
        lost: list[Omission] = ["table"] if is_doubtful else []
        joined.append(replace(page, lines=lines, omissions=page.omissions + lost))
    return joined


def _lacks_names(table: Table) -> bool:
    figures = (sum(cell[-1:].isdigit() and len(cell) < 15 for cell in row) for row in table.rows)
    return table.header == "none" and sum(count > 1 for count in figures) > 2


def _continues(table: Table, part: Table) -> bool:
    if part.rows[0] == table.rows[0]:
        return table.header != "none"
    widths = [right - left for left, right in (table.edges, part.edges)]
    alike = len(part.rows[0]) == len(table.rows[-1]) and min(widths) > 0.85 * max(widths)
    return alike and part.header != "sure"
