"""Puts a slide's shapes in reading order, by cutting at the gaps between them (an XY cut)."""

from typing import NamedTuple, TypeVar

Shape = TypeVar("Shape")

_OVERLAP = 63_500  # five points, by which the boxes of neighbours often overlap
_DEEPEST = 8


class ShapeBox(NamedTuple):
    left: int
    top: int
    right: int
    bottom: int


def in_reading_order(placed: list[tuple[ShapeBox, Shape]], depth: int = 0) -> list[Shape]:
    """Orders the shapes. The widest gaps part them first, so a caption stays with its shape."""
    (row_gap, rows), (column_gap, columns) = _bands(placed, 1), _bands(placed, 0)
    bands = columns if column_gap > row_gap else rows
    if len(bands) < 2 or depth == _DEEPEST:
        return [shape for _, shape in sorted(placed, key=lambda p: (p[0].top, p[0].left))]
    return [shape for band in bands for shape in in_reading_order(band, depth + 1)]


def _bands(
    placed: list[tuple[ShapeBox, Shape]], axis: int
) -> tuple[int, list[list[tuple[ShapeBox, Shape]]]]:
    """Returns the widest gap along an axis, and the shapes between gaps of at least half of it."""
    placed = sorted(placed, key=lambda each: each[0][axis])
    gaps, end = [], placed[0][0][axis] + _OVERLAP if placed else 0
    for box, _ in placed:
        gaps.append(box[axis] - end + _OVERLAP)
        end = max(end, box[axis + 2])
    widest = max(gaps, default=0)
    bands: list[list[tuple[ShapeBox, Shape]]] = []
    for gap, each in zip(gaps, placed, strict=True):
        if not bands or (gap > 0 and 2 * gap >= widest):
            bands.append([])
        bands[-1].append(each)
    return widest, bands
