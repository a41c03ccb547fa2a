"""Draws scores with their intervals against a cost, as SVG."""

import math
from typing import NamedTuple

from lorakiln.schemas.scores import Estimate

WIDTH, HEIGHT, MARGIN = 640, 340, 48


class Point(NamedTuple):
    name: str
    cost: float
    score: Estimate


def scatter(points: list[Point], across: str, up: str) -> str:
    right = 5 * math.ceil(max(point.cost for point in points) / 5 + 0.5)
    top = 10 * math.ceil(max(point.score.high for point in points) / 10 + 0.5)

    def x(cost: float) -> int:
        return round(MARGIN + cost / right * (WIDTH - 1.5 * MARGIN))

    def y(score: float) -> int:
        return round(HEIGHT - MARGIN - score / top * (HEIGHT - 1.5 * MARGIN))

    def text(at_x: int, at_y: int, words: object, anchor: str = "middle") -> str:
        return f'<text x="{at_x}" y="{at_y}" text-anchor="{anchor}">{words}</text>'

    shapes = [text(WIDTH // 2, HEIGHT - 10, across), text(x(0) - 8, 12, up, "end")]
    shapes += [text(x(cost), y(0) + 18, cost) for cost in range(0, right + 1, 5)]
    for score in range(0, top + 1, 10):
        shapes.append(f'<path d="M{x(0)} {y(score)}H{x(right)}" stroke="#ddd"/>')
        shapes.append(text(x(0) - 8, y(score) + 4, score, "end"))
    for n, (name, cost, score) in enumerate(sorted(points, key=lambda point: point.cost)):
        shapes.append(f'<path d="M{x(cost)} {y(score.low)}V{y(score.high)}" stroke="#26a"/>')
        shapes.append(f'<circle cx="{x(cost)}" cy="{y(score.mean)}" r="4" fill="#26a"/>')
        shapes.append(text(x(cost), y(score.high) - 6 if n % 2 else y(score.low) + 14, name))
    size = f'width="{WIDTH}" height="{HEIGHT}"'
    start = (
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12">'
    )
    return "\n".join([start, f'<rect {size} fill="white"/>', *shapes, "</svg>\n"])
