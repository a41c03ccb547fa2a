"""Writes HTML as the subset of Markdown that chunking uses: headings, fences, rows and lists.

Emphasis, links' addresses and pictures are left out. They would only be noise to train on.
"""

import re
from collections.abc import Iterator

from lxml.html import HtmlElement

from lorakiln.formats.html import tables, tree
from lorakiln.formats.html.inline import BREAK, inline_text, joined, parts, verbatim
from lorakiln.formats.html.lists import markers
from lorakiln.formats.html.table_headers import header_rows
from lorakiln.formats.markdown import escaped


class MarkdownWriter:
    """Writes blocks, and gathers the header lines and warnings of their tables."""

    def __init__(self) -> None:
        self.table_headers: set[str] = set()
        self.warnings: dict[str, str] = {}  # by cause, so that each is given once

    def blocks(self, element: HtmlElement) -> Iterator[str]:
        run: list[str] = []
        for part in parts(element):
            if isinstance(part, str):
                run.append(part)
            else:
                yield from _paragraphs(run)
                yield from filter(None, self._block(part))
                run = []
        yield from _paragraphs(run)

    def _block(self, element: HtmlElement) -> Iterator[str]:
        if element.tag in tree.HEADINGS:
            if heading := inline_text(element):
                yield f"{'#' * int(element.tag[1])} {heading}"
        elif element.tag == "pre":
            yield _code(element)
        elif element.tag in ("ul", "ol"):
            yield self._list(element)
        elif element.tag == "table" and not tables.is_layout(element):
            yield from self._outside_rows(element)
            yield self._table(element)
        else:
            if element.tag == "table" and tables.has_headings(element):
                self._warn(element, "has cells too long for one line, so its columns were lost")
            yield from self.blocks(element)

    def _list(self, element: HtmlElement) -> str:
        numbers = markers(element)
        items: list[str] = []
        for part in parts(element):
            if isinstance(part, str):
                items += _paragraphs([part])
            elif part.tag != "li":
                items += filter(None, self._block(part))
            elif text := "\n".join(self.blocks(part)):
                marker = f"{numbers.get(part, '-')} ".lstrip()
                # A heading deep in an item is a teaser's, whose number a linked sheet hides.
                is_clause = part in numbers and any(each.tag in tree.HEADINGS for each in part)
                if text.startswith("#") and is_clause:
                    items.append(text.replace(" ", f" {marker}", 1))
                elif text.startswith(("#", "```")):  # either counts only at the start of a line
                    items.append(text)
                else:
                    items.append(marker + text.replace("\n", "\n" + " " * min(len(marker), 12)))
        return "\n".join(items)

    def _outside_rows(self, element: HtmlElement) -> Iterator[str]:
        """Yields a table's caption, and any other text that is in none of its rows."""
        for part in parts(element):
            if isinstance(part, str):
                yield from _paragraphs([part])
            elif part.tag != "tr":
                has_rows = part.tag != "table" and tables.rows_of(part)
                yield from self._outside_rows(part) if has_rows else self.blocks(part)

    def _table(self, table: HtmlElement) -> str:
        for spans in (True, False):
            rows = tables.grid(tables.rows_of(table), spans)
            headers = header_rows(rows or [])
            if rows is not None and (lines := tables.lines(rows, bool(headers))) is not None:
                break
            self._warn(table, "merges too many cells to repeat, so its columns may not line up")
        assert lines is not None  # without spans, nothing is repeated
        if any(tables.UNREAD in cell.attrib for cell in table.iter(*tree.CELLS)) and any(lines):
            self._warn(table, "has icons without a text, so their cells are blank")
        self.table_headers.update(filter(None, (lines[number] for number in headers)))
        return "\n".join(filter(None, lines))

    def _warn(self, table: HtmlElement, cause: str) -> None:
        start = " ".join(" ".join(table.itertext()).split())[:40]
        self.warnings.setdefault(cause, f"the table that starts {start!r} {cause}")


def _paragraphs(run: list[str]) -> Iterator[str]:
    lines = (escaped(" ".join(line.split())) for line in joined(run).split(BREAK))
    return filter(None, re.split(r"\n{2,}", "\n".join(lines).strip()))


def _code(element: HtmlElement) -> str:
    code = verbatim(element).replace("\xa0", " ").strip("\n").rstrip()
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", code))])
    return f"{fence}\n{code}\n{fence}" if code else ""
