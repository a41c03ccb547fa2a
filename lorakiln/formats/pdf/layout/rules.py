"""Finds the cells that rules enclose, with pdfplumber's geometry."""

from collections.abc import Iterator
from typing import Any

from lorakiln.formats.pdf.content.geometry import Box

_TOLERANCE = 3  # points
_MOST_CROSSINGS = 6000  # pdfplumber's time grows with their square
_MOST_RULES = 20_000


def cell_boxes(rules: list[Box]) -> list[list[Box]]:
    """Returns each group of cells that touch."""
    across = any(rule.width for rule in rules)
    if not across or all(rule.width for rule in rules) or len(rules) > _MOST_RULES:
        return []
    from pdfplumber import table

    edges = table.merge_edges([_edge(rule) for rule in set(rules)], *[_TOLERANCE] * 4)
    edges = [edge for edge in edges if max(edge["width"], edge["height"]) > 2 * _TOLERANCE]
    level = [edge for edge in edges if edge["orientation"] == "h"]
    if len(level) * (len(edges) - len(level)) > 100 * _MOST_CROSSINGS:
        return []
    edges = table.merge_edges([*edges, *map(_edge, _open_sides(edges))], *[_TOLERANCE] * 4)
    crossings = table.edges_to_intersections(edges, _TOLERANCE, _TOLERANCE)
    cells = table.intersections_to_cells(crossings) if len(crossings) < _MOST_CROSSINGS else []
    return [[Box(*cell) for cell in group] for group in table.cells_to_tables(cells)]


def _edge(rule: Box) -> dict[str, Any]:
    """Returns a rule as pdfplumber has it. It only needs `top` to be the lesser."""
    sides = {"x0": rule.left, "x1": rule.right, "top": rule.bottom, "bottom": rule.top}
    sizes = {"width": rule.width, "height": rule.height}
    return sides | sizes | {"orientation": "h" if rule.width else "v"}


def _open_sides(edges: list[dict[str, Any]]) -> Iterator[Box]:
    """Yields the frame of each table that is ruled only inside."""
    boxes = [Box(edge["x0"], edge["top"], edge["x1"], edge["bottom"]) for edge in edges]
    level = [box for box in boxes if box.width]
    for upright in (box for box in boxes if not box.width):
        reach = upright.grown(_TOLERANCE)
        met = [box for box in level if box.meets(reach)]
        if crossed := [box for box in met if box.left < reach.left and reach.right < box.right]:
            left, right = max(box.left for box in crossed), min(box.right for box in crossed)
            yield from (upright._replace(left=x, right=x) for x in (left, right))
            for y in (upright.bottom, upright.top):
                if all(abs(box.top - y) > 2 * _TOLERANCE for box in met):
                    yield Box(left, y, right, y)
