"""Reads the paragraphs of a shape or a table's cell, with their bullets and numbers."""

from collections.abc import Iterator, Sequence
from itertools import chain, groupby
from typing import Any

from lorakiln.formats.numerals import numeral
from lorakiln.formats.office import TextRun, paragraph, text_of
from lorakiln.formats.symbol_fonts import CHECKED, CROSS, TICK, TICKED

_LEVELS = 9
_AROUND = {"ParenBoth": "({})", "ParenR": "{})", "Plain": "{}"}


def body_text(body: Any, inherited: Sequence[Any] = (), bullets: bool = True) -> str:
    """Returns a text body's lines. `inherited` has the list styles behind it, nearest first."""
    if body is None:
        return ""
    styles = [*body.findall("{*}lstStyle"), *inherited]
    counts: dict[int, tuple[tuple[str, int], int]] = {}
    lines, indents = [], {-1: 0}
    for element in body.findall("{*}p"):
        own = element.findall("{*}pPr")
        level = min(int(own[0].get("lvl", 0)), _LEVELS - 1) if own else 0
        properties = [*own, *chain(*(each.findall(f"{{*}}lvl{level + 1}pPr") for each in styles))]
        runs = list(_runs(element))
        if not any(run.text.strip() for run in runs):
            continue
        marker = _marker(properties, level, counts)  # a struck item keeps its number
        marker = marker if bullets or marker != "- " else ""
        if text := paragraph(text_of(runs)):
            indents = {depth: width for depth, width in indents.items() if depth < level}
            indent = max(indents.values()) if marker else 0
            indents[level] = width = indent + len(marker)
            lines.append(" " * indent + marker + text.replace("\n", "\n" + " " * width))
    return "\n".join(lines)


def _runs(element: Any) -> Iterator[TextRun]:
    for run in element.iterchildren("{*}r", "{*}fld", "{*}br"):
        text = "\n" if run.tag.endswith("}br") else run.findtext("{*}t", "")
        if (style := run.find("{*}rPr")) is None:
            yield TextRun(text)
            continue
        baseline = float(style.get("baseline", "0").rstrip("%"))
        for is_sign, characters in groupby(text, lambda each: "\uf000" <= each <= "\uf0ff"):
            face = style.find("{*}sym" if is_sign else "{*}latin")
            yield TextRun(
                "".join(characters),
                struck=style.get("strike", "noStrike") != "noStrike",
                shift=(baseline > 0) - (baseline < 0),
                font="" if face is None else face.get("typeface", ""),
            )


def _marker(
    properties: list[Any], level: int, counts: dict[int, tuple[tuple[str, int], int]]
) -> str:
    """Returns the bullet or number. A list counts on until its level has another kind of item."""
    kinds = ("{*}buNone", "{*}buAutoNum", "{*}buChar", "{*}buBlip")
    bullet = next(chain(*(each.iterchildren(*kinds) for each in properties)), None)
    before = counts.get(level)
    for depth in range(level, _LEVELS):
        counts.pop(depth, None)
    if bullet is None or bullet.tag.endswith("}buNone"):
        return ""
    if not bullet.tag.endswith("}buAutoNum"):
        font = bullet.getparent().find("{*}buFont")
        sign = text_of(
            [TextRun(bullet.get("char", ""), font="" if font is None else font.get("typeface"))]
        )
        return f"- {sign} " if sign in (TICK, CROSS, TICKED, CHECKED) else "- "
    scheme, start = kind = bullet.get("type", ""), min(int(bullet.get("startAt", 1)), 32767)
    number = before[1] + 1 if before and before[0] == kind else start
    counts[level] = kind, number
    around = next((form for name, form in _AROUND.items() if scheme.endswith(name)), "{}.")
    style = f"{'upper' if 'Uc' in scheme else 'lower'}-{scheme[:5]}"
    return f"{around.format(numeral(number, style) or number)} "
