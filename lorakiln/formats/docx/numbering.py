"""Counts numbered paragraphs as Word does, and starts each with its number."""

import re
from collections import defaultdict

from lxml.etree import _Element as Element

from lorakiln.formats.docx import package as xml
from lorakiln.formats.docx.package import W
from lorakiln.formats.docx.runs import box
from lorakiln.formats.docx.styles import Styles
from lorakiln.formats.numerals import numeral

NUMBER_STYLE = "lorakilnNumber"
_FORMATS = {"decimal": "decimal", "decimalZero": "decimal-leading-zero"}
_FORMATS |= {"lowerRoman": "lower-roman", "upperRoman": "upper-roman"}
_LETTERS = {"lowerLetter": "a", "upperLetter": "A"}


class Numbering:
    def __init__(self, root: Element | None, styles: Styles) -> None:
        self.unknown_formats: set[str] = set()
        self._styles = styles
        self._lists = _by(root, "num", "numId")
        self._definitions = _by(root, "abstractNum", "abstractNumId")
        self._levels: dict[str, tuple[str, dict[int, Element], dict[int, int]]] = {}
        self._counts: dict[str, dict[int, int]] = defaultdict(dict)

    def write_numbers(self, root: Element) -> None:
        for paragraph in list(root.iter(W + "p")):
            style = self._styles.of_paragraph(paragraph)
            own = xml.child(paragraph, "pPr", "numPr")
            name = xml.value(own, "numId") or self._inherited(style, "numId")
            if name not in self._lists or self._is_gone(paragraph, style):
                continue
            label = self._label(name, self._depth(name, own, style))
            if label and next(paragraph.iter(W + "t", W + "sym"), None) is not None:
                paragraph.insert(0, xml.styled_run(paragraph, NUMBER_STYLE, label))

    def _inherited(self, style: str | None, name: str) -> str:
        return xml.value(self._styles.find(style, "pPr", "numPr", name)) or ""

    def _is_gone(self, paragraph: Element, style: str) -> bool:
        """Returns whether the paragraph is deleted, hidden or only a section break."""
        mark = xml.child(paragraph, "pPr", "rPr")
        if xml.child(mark, "del") is not None or xml.child(mark, "moveFrom") is not None:
            return True
        is_break = xml.child(paragraph, "pPr", "sectPr") is not None
        is_empty = next(paragraph.iter(W + "t", W + "sym", W + "drawing"), None) is None
        return is_empty and (is_break or self._styles.is_on(mark, style, "vanish"))

    def _depth(self, name: str, own: Element | None, style: str) -> int:
        if depth := xml.value(own, "ilvl"):
            return xml.number(depth)
        linked = {xml.value(level, "pStyle"): i for i, level in self._list(name)[1].items()}
        ids = (each.get(W + "styleId") for each in self._styles.chain(style))
        stated = xml.number(self._inherited(style, "ilvl"), -1)
        return linked.get(
            style, stated if stated >= 0 else next((linked[i] for i in ids if i in linked), 0)
        )

    def _list(self, name: str) -> tuple[str, dict[int, Element], dict[int, int]]:
        """Returns a list's definition, its levels, and the restarts that it has yet to make."""
        if name not in self._levels:
            key = xml.value(self._lists[name], "abstractNumId") or ""
            if link := xml.value(self._definitions.get(key), "numStyleLink"):
                linked = self._lists.get(self._inherited(link, "numId"))
                key = xml.value(linked, "abstractNumId") or key
            levels = {xml.number(i): e for i, e in _by(self._definitions.get(key), "lvl").items()}
            restarts = {}
            for depth, override in _by(self._lists[name], "lvlOverride").items():
                if (level := xml.child(override, "lvl")) is not None:
                    levels[xml.number(depth)] = level
                if start := xml.value(override, "startOverride"):
                    restarts[xml.number(depth)] = xml.number(start)
            self._levels[name] = key, {i: levels[i] for i in range(9) if i in levels}, restarts
        return self._levels[name]

    def _label(self, name: str, depth: int) -> str:
        key, levels, restarts = self._list(name)
        if depth not in levels:
            return ""
        counts, level = self._counts[key], levels[depth]  # lists of one definition count together
        for index in range(depth + 1):
            start = xml.number(xml.value(levels.get(index), "start"))
            if index in restarts or index not in counts:
                counts[index] = restarts.pop(index, start)
            elif index == depth:
                counts[index] += 1
        for index in range(depth + 1, 9):
            if depth < xml.number(xml.value(levels.get(index), "lvlRestart"), index):
                counts.pop(index, None)
        pattern = xml.value(level, "lvlText")
        if xml.value(level, "numFmt") == "bullet":
            return _checkbox(level, pattern or " ")

        def written(match: re.Match[str]) -> str:
            index = int(match[1]) - 1
            kind = xml.value(levels.get(index), "numFmt") or "decimal"
            is_legal = xml.is_on(xml.value(level, "isLgl")) and kind != "decimalZero"
            return self._numeral(counts.get(index, 0), "decimal" if is_legal else kind)

        return re.sub(r"%([1-9])", written, f"%{depth + 1}." if pattern is None else pattern[:200])

    def _numeral(self, count: int, kind: str) -> str:
        if kind in ("none", "bullet"):
            return ""
        if kind in _LETTERS and 0 < count <= 780:  # after z come aa and bb, up to 30 letters
            rounds, letter = divmod(count - 1, 26)
            return chr(ord(_LETTERS[kind]) + letter) * (rounds + 1)
        if kind == "ordinal":
            last = 0 if count % 100 in (11, 12, 13) else count % 10
            return str(count) + {1: "st", 2: "nd", 3: "rd"}.get(last, "th")
        if kind not in _FORMATS:
            self.unknown_formats.add(kind)
        return numeral(count, _FORMATS.get(kind, "")) or str(count)


def _checkbox(level: Element, bullet: str) -> str:
    """Returns a bullet that is a checkbox or a cross. Any other is only decoration."""
    fonts = xml.child(level, "rPr", "rFonts")
    drawn = box(None if fonts is None else fonts.get(W + "ascii"), ord(bullet[0]))
    return drawn or (bullet if bullet in "\u2610\u2611\u2612\u2717\u2718" else "")


def _by(parent: Element | None, name: str, key: str = "ilvl") -> dict[str, Element]:
    children = () if parent is None else parent.iterchildren(W + name)
    return {each.get(W + key, "0"): each for each in children}
