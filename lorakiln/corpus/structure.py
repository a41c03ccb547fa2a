"""Finds a text's code blocks and tables, and keeps them meaningful in its passages."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Collection, Container, Iterator
from itertools import groupby, pairwise, zip_longest

from lorakiln.formats.markdown import (
    TABLE_RULE,
    fences,
    indented_code_lines,
    line_offsets,
    lists_and_items,
    table_lines,
)
from lorakiln.text.sentences import length

_CELL_BORDER = re.compile(r"(?<!\\)\|")
_LEADS_ON = re.compile(r".*[:\uff1a][*_]*|\*\*[^*]*+\*\*|(?:!!!|\?\?\?\+?|===) .*")
"""Matches a line that only introduces what follows: by a colon, as a bold label, or as a note."""
_LONGEST_LABEL = 200  # characters, of a column's or a row's name where each value repeats it


class Structure:
    """Knows where a text's code blocks and tables lie."""

    def __init__(self, text: str, markdown: bool, headers: Collection[str]) -> None:
        self.text = text
        self.lines = lines = text.split("\n")
        self.offsets = line_offsets(lines)
        self.fences = fences(lines)
        indented = indented_code_lines(lines) if markdown else [False] * len(lines)
        self._code = [f is not None or i for f, i in zip(self.fences, indented, strict=True)]
        self._headers = _headers(lines, headers)
        rows = table_lines(lines) if markdown else [False] * len(lines)
        self.verbatim = [code or row for code, row in zip(self._code, rows, strict=True)]
        """Marks the lines that are code or table rows, in any of the ways to write them."""

    def line_at(self, offset: int) -> int:
        return bisect_right(self.offsets, offset) - 1

    def ties(self, boundaries: Collection[int], longest: float) -> set[int]:
        """Returns the boundaries after a lead-in, and in a list or item within `longest` words."""
        ordered = sorted(boundaries)
        tied = {self.offsets[header.start] for header in self._headers if header}
        for is_list, first, after in lists_and_items(self.lines):
            start, end = self.offsets[first], self.offsets[after]
            if is_list:
                tied.add(start)
            if length(self.text[start:end]) <= longest:
                tied.update(ordered[bisect_right(ordered, start) : bisect_left(ordered, end)])
        filled = ((n, line.strip()) for n, line in enumerate(self.lines) if line.strip())
        for (_, above), (number, line) in pairwise(filled):
            if _LEADS_ON.fullmatch(above) or line == "****":  # an empty caption
                tied.add(self.offsets[number])
        return tied

    def harmless(
        self, kinds: dict[int, int], longest: float, tied: Container[int]
    ) -> dict[int, int]:
        """Drops the boundaries in code, before it or `tied`, unless `longest` words are passed."""
        harms = {offset: max(self._harm(offset), int(offset in tied)) for offset in kinds}
        kept = {offset for offset, harm in harms.items() if not harm}
        for tolerated in (1, 2):
            starts = [0, *sorted(kept), len(self.text)]
            is_long = [length(self.text[a:b]) > longest for a, b in pairwise(starts)]
            worse = (offset for offset, harm in harms.items() if harm == tolerated)
            kept |= {offset for offset in worse if is_long[bisect_right(starts, offset) - 1]}
        return {offset: kinds[offset] for offset in kept}

    def passage(self, start: int, end: int) -> str:
        """Returns the text between two boundaries, with the header or the fences that it lacks."""
        first, last = self.line_at(start), self.line_at(end - 1)
        text = self.text[start:end].rstrip()
        if (opening := self.fences[first]) is not None and self.offsets[opening] < start:
            text = f"{self.lines[opening][:_LONGEST_LABEL]}\n{text}"
        elif (header := self._headers[first]) and first >= header.stop:
            text = "\n".join([*self.lines[header.start : header.stop], text])
        opening = self.fences[last]
        if opening is not None and self.fences[last + 1 : last + 2] == [opening]:
            indent, fence = re.findall(r"(\s*)(`+|~+)", self.lines[opening])[0]
            text += f"\n{indent}{fence}"
        return text.strip()

    def _harm(self, offset: int) -> int:
        """Rates a cut: 1 is between code blocks, 2 inside one, and 3 is never made."""
        number = self.line_at(offset)
        if offset != self.offsets[number]:
            return 0  # only a line that is too long has such a boundary
        above = next((n for n in range(number - 1, -1, -1) if self.lines[n].strip()), 0)
        if header := self._headers[number]:
            is_introduced = self.lines[above].endswith(":")
            return 3 if header.start < number <= header.stop or is_introduced else 0
        if not self._code[number]:
            return 0
        if not self._code[above]:
            return 3
        opening = self.fences[number]
        if opening == number:
            return 1
        is_closing = opening is not None and self.fences[number + 1 : number + 2] != [opening]
        return 3 if opening == above or is_closing else 2


def without_wide_tables(text: str, headers: Collection[str], longest: float) -> str:
    """Writes a line for each value of a table whose header is too long to repeat."""
    lines, written = text.split("\n"), []
    for header, numbers in groupby(range(len(lines)), _headers(lines, headers).__getitem__):
        rows = [lines[number] for number in numbers]
        if header and len(rows) > len(header) and length(" ".join(rows[: len(header)])) > longest:
            rows = list(_values(rows[: len(header)], rows[len(header) :]))
        written += rows
    return "\n".join(written)


def _values(header: list[str], rows: list[str]) -> Iterator[str]:
    columns = zip_longest(*(_cells(line) for line in header if not TABLE_RULE.fullmatch(line)))
    names = [" ".join(dict.fromkeys(filter(None, each)))[:_LONGEST_LABEL] for each in columns]
    for key, *cells in map(_cells, rows):
        subject = f"{names[0]} {key}".strip()
        if len(key) > _LONGEST_LABEL or not any(cells):
            yield f"- {subject}"
        for column, cell in enumerate(cells, start=1):
            if cell:
                name = names[column] if column < len(names) else ""
                yield f"- {subject[:_LONGEST_LABEL]}, {name}: {cell}"


def _cells(row: str) -> list[str]:
    return [cell.strip() for cell in _CELL_BORDER.split(row.strip().removeprefix("|"))]


def _headers(lines: list[str], known: Collection[str]) -> list[range | None]:
    """Gives, for each row of a table that has a header, the numbers of the header's lines."""
    rules = ["|" in line and bool(TABLE_RULE.fullmatch(line)) for line in [*lines, ""]]
    kinds = [
        None if not is_row or fence is not None else rules[n] or rules[n + 1] or line in known
        for n, (line, is_row, fence) in enumerate(
            zip(map(str.strip, lines), table_lines(lines), fences(lines), strict=True)
        )
    ]
    headers: list[range | None] = []
    header = None
    for is_header, run in groupby(kinds):
        numbers = range(len(headers), len(headers) + len(list(run)))
        header = None if is_header is None else numbers if is_header else header
        headers += [header] * len(numbers)
    return headers
