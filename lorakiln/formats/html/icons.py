"""Writes the text of icons that state a fact: those alone in a cell, and any yes or no."""

import re

from lxml.html import HtmlElement

from lorakiln.formats.html import tree
from lorakiln.formats.html.tables import UNREAD, is_layout
from lorakiln.formats.html.unseen import SCREEN_READER, is_hidden
from lorakiln.formats.symbol_fonts import CROSS, TICK

_TICKS = "\u2610-\u2612\u2705\u2713-\u2718\u274c\u274e"
_TICK = re.compile(f"[{_TICKS}]")
_WORDS = re.compile(rf"[\w{_TICKS}]")  # more than a dash, or a footnote's star
_VERDICT = re.compile(
    r"(?:yes|no|(?:not |un)?(?:included|available|supported|allowed)|excluded):?"
    rf"|[{_TICKS}]\ufe0f?",
    re.IGNORECASE,
)
_ICON_CLASS = re.compile(r"icon|material-symbols|(?:^| )(?:fa|bi)-")
_MEANINGS = {
    TICK: re.compile(r"(?<![a-z])(?:check(?:mark)?|tick|yes)(?![a-z])"),
    CROSS: re.compile(r"(?<![a-z])(?:times|xmark|cross|bi-x|no(?=\.))(?![a-z])"),
}
_GLYPHS = re.compile("[\\s\u200b\ue000-\uf8ff]*")  # private characters, as icon fonts use
_FILE_NAME = re.compile(r".*\.(?:png|gif|jpe?g|svg|webp)", re.IGNORECASE)


def write_icons(page: HtmlElement) -> None:
    for table in list(page.iter("table")):
        if not is_layout(table) and len(table.findall(".//tr")) > 1:
            for cell in list(tree.outermost(table, lambda each: each.tag in tree.CELLS)):
                if not _WORDS.search(_seen_text(cell, skip="sup")):
                    _write_cell(cell)
    seen: dict[HtmlElement, str] = {}
    for icon in list(tree.outermost(page, _is_verdict)):
        block = next(icon.iterancestors(*tree.BLOCKS), page)
        if block not in seen:
            seen[block] = _seen_text(block).strip()[:200].lower()
        label = _label(icon)
        if not seen[block].startswith(label.lower()) and not _TICK.search(seen[block]):
            tree.replace(icon, f" {label} ")


def _write_cell(cell: HtmlElement) -> None:
    shown = tree.outermost(cell, lambda each: is_hidden(each) or _is_icon(each))
    icons = [each for each in shown if not is_hidden(each)]
    labels = [_label(icon) for icon in icons]
    is_blank = bool(_GLYPHS.fullmatch(_seen_text(cell)))
    if is_blank and not any(labels):
        holders = [
            cell,
            *(each for each in cell.iterchildren("span", "div") if not is_hidden(each)),
        ]
        if label := next(filter(None, map(_label, holders)), ""):
            cell[:], cell.text = [], tree.storable(label)
            return
    labels = labels if any(labels) else [_meaning(icon) for icon in icons]
    for label, icon in dict(zip(labels, icons, strict=True)).items():
        if label:
            tree.replace(icon, f" {label} ")
    if is_blank and not any(labels) and any(tree.integer(e, "width", 16) > 1 for e in icons):
        cell.set(UNREAD, "")


def _seen_text(element: HtmlElement, skip: str = "") -> str:
    parts = [element.text or ""]
    for child in element:
        is_silent = child.tag == skip or is_hidden(child) or (_is_icon(child) and _label(child))
        parts += ["" if is_silent else _seen_text(child, skip), child.tail or ""]
    return "".join(parts)


def _is_icon(element: HtmlElement) -> bool:
    if element.tag in ("img", "svg"):
        return not tree.is_picture(element)
    if element.tag in tree.CELLS or not element.attrib:
        return False
    if not SCREEN_READER.isdisjoint(tree.names(element)):
        return True
    if len(element) or _TICK.search(element.text or ""):
        return False
    is_named = element.get("role") == "img" or _ICON_CLASS.search(element.get("class", ""))
    is_empty = _GLYPHS.fullmatch(element.text or "")
    return bool(
        (is_named and (is_empty or "material" in element.get("class", "")))
        or (is_empty and element.tag in ("i", "span") and _label(element))
    )


def _is_verdict(element: HtmlElement) -> bool:
    return (
        _is_icon(element) and not is_hidden(element) and bool(_VERDICT.fullmatch(_label(element)))
    )


def _label(icon: HtmlElement) -> str:
    if not SCREEN_READER.isdisjoint(tree.names(icon)):
        return tree.plain_text(icon)
    labels = (icon.get("aria-label"), icon.get("alt"), icon.get("title"), icon.findtext("title"))
    label = next((" ".join(each.split()) for each in labels if each and each.strip()), "")
    return "" if _FILE_NAME.fullmatch(label) else label


def _meaning(icon: HtmlElement) -> str:
    """Recognises a tick or a cross by the name of its class or file."""
    name = f"{icon.get('class', '')} {icon.get('src', '').rpartition('/')[2][:60]}".lower()
    if re.search(r"(?<![a-z])(?:not?|un|off)[-_]", name):
        return ""
    return next((sign for sign, pattern in _MEANINGS.items() if pattern.search(name)), "")
