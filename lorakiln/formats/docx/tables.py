"""Restates a table's grid in the terms that mammoth understands: spans, and header rows."""

from itertools import accumulate

from lxml.etree import _Element as Element

from lorakiln.formats.docx import package as xml
from lorakiln.formats.docx.package import W
from lorakiln.formats.docx.styles import Styles

_NARROWEST = 150  # twentieths of a point; a narrower column is only two borders that don't meet


def resolve_table(table: Element, styles: Styles) -> None:
    for mark in table.findall(W + "bookmarkStart") + table.findall(f"{W}tr/{W}bookmarkStart"):
        xml.remove(mark)  # mammoth gives up merging where it finds one
    rows = table.findall(W + "tr")
    widths = [xml.number(each.get(W + "w")) for each in table.iterfind(f"{W}tblGrid/{W}gridCol")]
    narrowest = min(_NARROWEST, max(widths, default=0) / 4)  # some writers give nominal widths
    wide_before = [0, *accumulate(not 0 < width < narrowest for width in widths)]

    def column(position: int) -> int:
        return wide_before[min(position, len(widths))] + max(0, position - len(widths))

    skipped = [xml.number(xml.value(row, "trPr", "gridBefore")) for row in rows]
    margin = column(min(skipped, default=0))
    for row, position in zip(rows, skipped, strict=True):
        cells, indent = row.findall(W + "tc"), column(position) - margin
        spans: dict[Element, int] = {}
        for cell in cells:
            start, position = (
                position,
                position + xml.number(xml.value(cell, "tcPr", "gridSpan"), 1),
            )
            width = max(1, column(position) - column(start))
            if spans and xml.value(cell, "tcPr", "hMerge") in ("", "continue"):
                spans[next(reversed(spans))] += width
                row.remove(cell)
            else:
                spans[cell] = width
        if indent and cells:
            cells[0].addprevious(blank := row.makeelement(W + "tc"))
            spans[blank] = indent
        for cell, width in spans.items():
            settings = xml.properties(cell, "tcPr")
            settings[:] = settings.findall(W + "vMerge")
            xml.add(settings, "gridSpan", width)
        if (mark := xml.child(row, "trPr", "tblHeader")) is not None and not xml.is_on(
            xml.value(mark)
        ):
            xml.remove(mark)
    if rows[1:] and _styles_first_row(table, styles):
        for run in rows[0].iter(W + "r"):
            xml.add(xml.properties(run, "rPr"), "b")


def _styles_first_row(table: Element, styles: Styles) -> bool:
    """Returns whether the table's style sets its first row apart."""
    if (look := xml.child(table, "tblPr", "tblLook")) is None:
        return False
    flags = look.get(W + "val", "")
    is_used = xml.is_on(look.get(W + "firstRow")) or flags[-2:-1] in tuple("2367ABEFabef")  # 0x20
    return is_used and any(
        part.get(W + "type") == "firstRow"
        for style in styles.chain(xml.value(table, "tblPr", "tblStyle"))
        for part in style.iterchildren(W + "tblStylePr")
    )
