"""Splits a band of a ruled table that holds several rows, with no rule between them."""

from itertools import pairwise

from lorakiln.formats.pdf.layout.grid import Grid, GridCell
from lorakiln.formats.pdf.layout.spans import GlyphSpan, SpanRow, is_number, rows_of, spans_of


def rows_in_band(band: list[GridCell], few_rules: bool) -> Grid:
    owners = {span: cell for cell in dict.fromkeys(band) for span in spans_of(cell.glyphs)}
    lines = rows_of(owners)
    if len(lines) < 2 or not all(glyph.upright for cell in band for glyph in cell.glyphs):
        return [band]
    starts = _starts(band, lines, owners, few_rules)
    if len(starts) < 2:
        return [band]
    # A name that is written once, beside several rows, is merged over them.
    shared = set(band) - {owners[span] for start in starts for span in lines[start]}
    if sum(cell is band[0] for cell in owners.values()) == 1:
        shared.add(band[0])
    rows = []
    for start, end in pairwise([0, *starts[1:], len(lines)]):
        cells = {cell: cell if cell in shared else GridCell() for cell in band}
        for span in (span for line in lines[start:end] for span in line):
            if owners[span] not in shared:
                cells[owners[span]].add(span.glyphs)
        rows.append([cells[cell] for cell in band])
    return rows


def _starts(
    band: list[GridCell], lines: list[SpanRow], owners: dict[GlyphSpan, GridCell], few_rules: bool
) -> list[int]:
    """Returns the lines on which a row starts."""
    first = next(cell for cell in band if cell.text)
    worded = {first} | {cell for span, cell in owners.items() if not is_number(span.text)}
    filled = len(set(owners.values()))
    named = [owners[line[0]] is first and not line[0].text[:1].islower() for line in lines]
    figures = [[span.text for span in line if owners[span] not in worded] for line in lines]
    most = max(map(len, figures))
    by_figures = [
        index
        for index, texts in enumerate(figures)
        if (texts and named[index] and not _is_between(lines, index))
        or sum(not text.startswith("(") for text in texts) > max(1, most / 2)
    ]
    if len(by_figures) > 1:
        return by_figures
    full = [
        index
        for index, line in enumerate(lines)
        if named[index] and len({owners[span] for span in line}) > max(1, filled / 2)
    ]
    skips = len(full) > 1 and all(owners[lines[index - 1][0]] is not first for index in full[1:])
    return full if (skips and filled > 2) or (few_rules and len(full) > 3) else []


def _is_between(lines: list[SpanRow], index: int) -> bool:
    """Tells a line of merged cells, centred half a line below the others."""
    above, line = lines[max(index - 1, 0)], lines[index]
    return len(line) <= len(above) and 0 < above[0].y - line[0].y < 0.8 * line[0].size
