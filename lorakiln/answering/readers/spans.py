"""Weighs the span reader's likely spans against each other, and tidies the ends of one."""

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING

from lorakiln.text.english import with_whole_code

if TYPE_CHECKING:
    from lorakiln.models.span_reader import ScoredSpan

_SIGN = re.compile(r"(?:(?<!\w)[-+.\u2212]|[$\u20ac\u00a3\u00a5~<>]|(?<!\w)/)*\Z")
_SUFFIX = re.compile(r"[%\u00b0+#]*")


def consensus(spans: Sequence["ScoredSpan"]) -> tuple[int, int]:
    """Returns the ends of the span that overlaps most with all the likely ones."""
    best = max(spans, key=lambda a: sum(b.probability * _overlap(b, a.start, a.end) for b in spans))
    return best.start, best.end


def agreement(spans: Sequence["ScoredSpan"], start: int, end: int) -> float:
    """Returns the probability of the spans that are much like this one."""
    return sum(each.probability for each in spans if _overlap(each, start, end) >= 0.5)


def whole_words(text: str, start: int, end: int) -> tuple[int, int]:
    """Widens a span to its sign, its currency, its brackets and the rest of any code."""
    sign, suffix = _SIGN.search(text, max(0, start - 4), start), _SUFFIX.match(text, end)
    start, end = sign.start() if sign else start, suffix.end() if suffix else end
    if text[start - 1 : start] == "(" and re.match(r"[^(]*\)", text[start:end]):
        start -= 1
    if text.count("(", start, end) > text.count(")", start, end) and text[end : end + 1] == ")":
        end += 1
    return with_whole_code(text, start, end)


def _overlap(span: "ScoredSpan", start: int, end: int) -> float:
    shared = max(0, min(span.end, end) - max(span.start, start))
    return 2 * shared / max(1, span.end - span.start + end - start)
