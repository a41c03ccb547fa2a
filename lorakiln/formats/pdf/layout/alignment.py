"""Works out the columns of a table from how its spans line up."""

from collections import Counter
from collections.abc import Iterator

from lorakiln.formats.pdf.layout.spans import GlyphSpan, SpanRow, is_number, spans_of

Column = tuple[float, float]  # its left and right edges


def columns_of(rows: list[SpanRow]) -> list[Column]:
    columns: list[Column] = []
    for row in sorted(rows, key=lambda row: -len(row)):
        for span in row:
            met = overlapped(span, columns)
            if not met:
                columns = sorted([*columns, (span.left, span.right)])
            elif len(met) == 1 and len(row) > 1:
                left, right = columns[met[0]]
                columns[met[0]] = (min(left, span.left), max(right, span.right))
    return _without_strays(columns, rows)


def overlapped(span: GlyphSpan, columns: list[Column]) -> list[int]:
    return [n for n, (left, right) in enumerate(columns) if span.left < right and left < span.right]


def placed(row: SpanRow, columns: list[Column]) -> Iterator[tuple[GlyphSpan, list[int]]]:
    """Yields each span with its columns. Cells that were too close to tell apart are split."""
    for span in row:
        met = overlapped(span, columns)
        for gap in (0.45, 0.15) if len(met) > 1 else ():
            pieces = spans_of(span.glyphs, gap)
            places = [overlapped(piece, columns) for piece in pieces]
            if all(len(place) == 1 for place in places) and (
                gap > 0.4 or (len(row) > 1 and is_number(pieces[-1].text) and not _is_title(pieces))
            ):
                yield from zip(pieces, places, strict=True)
                break
        else:
            yield span, met


def grouped(
    row: SpanRow, below: SpanRow, columns: list[Column]
) -> list[tuple[GlyphSpan, list[int]]] | None:
    """Returns the columns under each span of a row that names groups of them."""
    stub = [(span, [0]) for span in row[:1] if overlapped(span, columns) == [0]]
    names, under = row[len(stub) :], range(1, len(columns))
    if not names or len(under) < 2 * len(names):
        return None
    centred = [
        [n for n in under if span is min(names, key=lambda s: abs(s.middle - sum(columns[n]) / 2))]
        for span in names
    ]
    labels = Counter(span.text for span in below if overlapped(span, columns) != [0])
    if len(names) > 1 and set(labels.values()) == {len(names)} and labels.total() == len(under):
        size = len(labels)
        return stub + [(s, list(under[n * size : (n + 1) * size])) for n, s in enumerate(names)]
    groups = []
    for span, nearest in zip(names, centred, strict=True):
        fits = [
            list(range(first, last + 1))
            for first in nearest
            for last in nearest
            if first < last
            and abs(columns[first][0] + columns[last][1] - 2 * span.middle) < 2 * span.size
        ]
        groups.append((span, max(fits, key=len, default=overlapped(span, columns))))
    is_wrapped = len(names) == 1 and any(abs(s.middle - names[0].middle) < 1 for s in below)
    return None if is_wrapped else stub + groups


def _is_title(pieces: list[GlyphSpan]) -> bool:
    return pieces[-1].text[:2] in ("19", "20") and not is_number(pieces[0].text)


def _without_strays(columns: list[Column], rows: list[SpanRow]) -> list[Column]:
    """Joins a column that only a header or lone spans have to the one that it belongs to."""
    users: list[set[int]] = [set() for _ in columns]
    for number, row in enumerate(rows):
        for met in (overlapped(span, columns) for span in row):
            if len(met) == 1:
                users[met[0]].add(number)
    head = next(number for number, row in enumerate(rows) if 2 * len(row) > max(map(len, rows)))
    strays = [all(n <= head or len(rows[n]) == 1 for n in each) for each in users]
    named = [head in each for each in users]
    apart = [a for a in range(len(columns) - 1) if not users[a] & users[a + 1]]
    if not named[0] and not all(named[2:3]):  # the first column has no name, and needs none
        apart = [a for a in apart if a or not named[1]]
    # A name and its figures may be aligned differently, so they pair off in order, not by distance.
    pairs = [a for a in apart if named[a] != named[a + 1] and strays[a if named[a] else a + 1]]
    lone = [a for a in apart if any(strays[n] and not named[n] for n in (a, a + 1))]
    joins = sorted(lone, key=lambda a: columns[a + 1][0] - columns[a][1]) or pairs
    if not joins:
        return columns
    a = joins[0]
    joined = [*columns[:a], (columns[a][0], columns[a + 1][1]), *columns[a + 2 :]]
    return _without_strays(joined, rows)
