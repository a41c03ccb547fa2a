"""Measures a document's usual type and leading."""

from collections import Counter
from itertools import pairwise
from statistics import median_low

from lorakiln.formats.pdf.pages import Line, Page


def line_spacing(pages: list[Page]) -> float:
    """Returns the usual distance between a paragraph's lines, as a multiple of the font size."""
    pairs = (pair for page in pages for pair in pairwise(page.lines))
    steps = [(a.bottom - b.top) / b.size for a, b in pairs if b.size and a.size == b.size]
    return median_low([step for step in steps if 0.8 < step < 2.5] or [1.2])


def apart(above: Line, below: Line, spacing: float) -> bool:
    return abs(above.bottom - below.top) > 1.25 * spacing * min(above.size, below.size)


def body_size(pages: list[Page]) -> float:
    """Returns the font size of most of the text, or of most of the prose if tables are smaller."""
    sizes, outside = Counter[float](), Counter[float]()
    for line in (line for page in pages for line in page.lines):
        sizes[line.size] += len(line.text)
        outside[line.size] += min(len(line.text), 200) if line.table else len(line.text)
    return max(max(each, key=each.__getitem__, default=0) for each in (sizes, outside))
