"""Writes a slide's tables, and the data of its charts, as rows."""

from collections.abc import Iterator
from typing import Any

from lorakiln.formats import limits
from lorakiln.formats.headers import guess_header
from lorakiln.formats.office import table_row
from lorakiln.formats.pptx.text import body_text
from lorakiln.formats.xlsx.number_formats import shown_number

_AXES = {"catAx": "category", "dateAx": "category", "valAx": "value"}


def table_text(table: Any, headers: set[str]) -> str:
    """Returns the rows, with a merged cell's text in each place that it covers."""
    rows: list[list[str]] = []
    style, first = table.find("{*}tblPr"), table.find("{*}tr")
    guess = guess_header(
        is_marked=style is not None and _is_set(style, "firstRow"),
        is_bold=_is_bold(first),
        is_body_bold=first is not None and _is_bold(first.getnext()),
    )
    height, size = 0 if guess == "none" else 1, 0
    for number, element in enumerate(table.findall("{*}tr")):
        row: list[str] = []
        cells = element.findall("{*}tc")
        for column, cell in enumerate(cells):
            if _is_set(cell, "hMerge") and row:
                row.append(row[-1])
            elif _is_set(cell, "vMerge") and rows and column < len(rows[-1]):
                row.append(rows[-1][column])
            else:
                row.append(body_text(cell.find("{*}txBody"), bullets=False).replace("\n", "; "))
            limits.check_size(size := size + len(row[-1]), limits.TEXT)
        if number < height:
            spans = any(_is_set(cell, "hMerge") for cell in cells) and number == 0
            depth = max((int(cell.get("rowSpan", 1)) for cell in cells), default=1)
            height = max(height, number + max(depth, 2 if spans else 1))
        rows.append(row)
    height = min(height, max(1, len(rows) - 1))
    headers.update(table_row(row) for row in rows[:height] if any(row))
    return "\n".join(table_row(row) for row in rows if any(row))


def _is_set(element: Any, name: str) -> bool:
    return element.get(name) in ("1", "true")


def _is_bold(row: Any) -> bool:
    runs = [] if row is None else row.findall(".//{*}r")
    return bool(runs) and all(run.find("{*}rPr[@b='1']") is not None for run in runs)


def chart_blocks(space: Any, headers: set[str]) -> Iterator[str]:
    """Yields the chart's title, those of its axes, and a table for each set of categories."""
    if title := _title(space.find("{*}chart")):
        yield f"Chart: {title}"
    for axis in space.iter(*(f"{{*}}{tag}" for tag in _AXES)):
        if title := _title(axis):
            yield f"The {_AXES[axis.tag.rpartition('}')[2]]} axis: {title}"
    date1904 = space.find("{*}date1904[@val='1']") is not None
    tables: dict[tuple[tuple[int, str], ...], list[tuple[str, dict[int, str]]]] = {}
    for series in space.iter("{*}ser"):
        name = " ".join(series.xpath("*[local-name()='tx']//*[local-name()='v']/text()"))
        labels = _points(next(series.iterchildren("{*}cat", "{*}xVal"), None), date1904)
        for data in series.iterchildren("{*}val", "{*}yVal", "{*}bubbleSize"):
            column = f"{name} (size)" if data.tag.endswith("Size") else name
            values = _points(data, date1904)
            places = tuple((n, labels.get(n, "")) for n in sorted(labels.keys() | values.keys()))
            tables.setdefault(places, []).append((column, values))
    for places, columns in tables.items():
        lines = [table_row([label, *(v.get(n, "") for _, v in columns)]) for n, label in places]
        if any(name for name, _ in columns):
            headers.add(header := table_row(["", *(name for name, _ in columns)]))
            lines.insert(0, header)
        yield "\n".join(lines)


def _title(element: Any) -> str:
    if element is None or (title := element.find("{*}title")) is None:
        return ""
    return " ".join((body_text(title.find(".//{*}rich")) or title.findtext(".//{*}v", "")).split())


def _points(data: Any, date1904: bool) -> dict[int, str]:
    """Returns the cached values by index. An outer category holds until the next one."""
    if data is None:
        return {}
    code = data.findtext(".//{*}formatCode", "General")
    is_numeric = next(data.iter("{*}numCache", "{*}numLit"), None) is not None

    def shown(point: Any) -> str:
        text = point.findtext("{*}v", "")
        try:
            own = point.get("formatCode", code)
            return shown_number(float(text), own, date1904) if is_numeric else text
        except ValueError:  # such as #N/A
            return text

    points, *outer = [
        {int(point.get("idx")): shown(point) for point in level.iter("{*}pt")}
        for level in data.findall(".//{*}lvl") or [data]
    ]
    for level in outer:
        group = ""
        for index in sorted(points):
            group = level.get(index, group)
            points[index] = f"{group} {points[index]}"
    return points
