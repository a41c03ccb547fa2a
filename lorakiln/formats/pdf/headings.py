"""Finds headings by a document's bookmarks, or else by their larger type."""

import re
from collections import Counter
from itertools import pairwise

from lorakiln.formats.pdf.pages import Line, Page
from lorakiln.formats.text import word_count

_LARGER = 1.12
_LONGEST_HEADING = 200
_SHORTEST_PROSE = 6  # words
# Such as "$4.2m", "12 million", "40% more" or "Q3 2024", but not "2 Boats".
_QUANTITY = re.compile(
    r"(?:[^\w\s(\[\u00a7]|[A-Z]{2,3} ?[$€£]|USD |EUR |GBP |CHF )*\d[\d.,]*"
    r"(?: ?[%+].{0,20}|[A-Za-z]{1,2}\+?| [a-z]+(?: [a-z]+)?| (?:[MBT]r?illion|[KMGT][WBb]h?|[KMB]))"
)


def heading_levels(pages: list[Page], body: float) -> dict[tuple[int, int], int]:
    """Returns heading levels, keyed by page and line."""
    return _levels_from_bookmarks(pages) or _levels_from_font_size(pages, body)


def _levels_from_bookmarks(pages: list[Page]) -> dict[tuple[int, int], int]:
    levels = {}
    for number, page in enumerate(pages):
        for level, name in page.bookmarks:
            matches = [
                i
                for i, line in enumerate(page.lines)
                if heading_key(line.text) == heading_key(name) != "" and not line.table
            ]
            if matches:
                levels[number, max(matches, key=lambda i: page.lines[i].size)] = level
    return levels


def heading_key(heading: str) -> str:
    """Reduces a heading to its letters, since a bookmark may lack the heading's number."""
    return "".join(re.findall(r"[^\W\d_]+", heading.casefold()))


def _levels_from_font_size(pages: list[Page], body: float) -> dict[tuple[int, int], int]:
    prose = _prose_sizes(pages)
    sizes = {
        (number, index): line.size
        for number, page in enumerate(pages)
        for index, line in enumerate(page.lines)
        if line.size > _LARGER * body
        and line.size not in prose
        and len(line.text) < _LONGEST_HEADING
        and heading_key(line.text)
        if not (line.table or _QUANTITY.fullmatch(line.text))
    }
    labels = {(n, index) for n, index in sizes if _is_label(pages[n].lines, index, body)}
    # Where headings of a size start at one place, another that does is a heading too.
    styles = {(n, i): (size, round(pages[n].lines[i].left)) for (n, i), size in sizes.items()}
    usual = {style for place, style in styles.items() if place not in labels}
    sizes = {place: size for place, size in sizes.items() if styles[place] in usual}
    ranks = sorted(set(sizes.values()), reverse=True)
    return {place: ranks.index(size) + 1 for place, size in sizes.items()}


def _prose_sizes(pages: list[Page]) -> set[float]:
    """Returns the sizes in which paragraphs are set, such as a form's answers in larger type."""
    ends = Counter(
        line.size
        for page in pages
        for above, line in pairwise(page.lines)
        if above.size == line.size and line.text.endswith(".") and line.text[:1].islower()
        if word_count(above.text) >= 2 * _SHORTEST_PROSE
    )
    return {size for size, count in ends.items() if count > 1}


def _is_label(lines: list[Line], index: int, body: float) -> bool:
    """Tells a chart's label or a drop cap from a heading, which leads into text or lines up."""
    line, after = lines[index], lines[index + 1 : index + 4]
    if len(line.text) == 1 and line.text.isupper() and after and after[0].text[:1].islower():
        return True
    ticks = sum(not heading_key(each.text) for each in lines[max(index - 2, 0) : index + 3])
    if not (line.in_figure or ticks > 1):
        return False
    following = next((each for each in after if each.size <= _LARGER * body), None)
    if following and (following.table or _is_prose(following)):
        is_over = 0 < line.bottom - following.top < 2.5 * line.size * (after.index(following) + 1)
        if is_over and (not line.in_figure or following.left > line.left - 2 * line.size):
            return False
    prose = [each for each in lines if _is_prose(each) and each.size <= _LARGER * body]
    if not index or any(abs(each.left - line.left) < 2 for each in prose):
        return False
    is_title = all(each.top < line.top for each in prose) and ticks < 2
    return line.top < max(each.top for each in lines) and not is_title


def _is_prose(line: Line) -> bool:
    is_mostly_letters = 2 * len(heading_key(line.text)) > len(line.text)
    return is_mostly_letters and word_count(line.text) >= _SHORTEST_PROSE
