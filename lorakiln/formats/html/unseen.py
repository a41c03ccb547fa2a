"""Leaves out what a page hides or strikes through."""

import re

from lxml.html import HtmlElement

from lorakiln.formats.html import tree
from lorakiln.formats.html.styles import hides, style

SCREEN_READER = {
    *("sr-only", "visually-hidden", "visuallyhidden", "screen-reader-text", "show-for-sr"),
}
_INVISIBLE = {"head", "script", "style", "template", "noscript", "svg", "iframe", "object"}
_CONTROLS = {"button", "select", "textarea", "dialog", "audio", "video", "canvas"}
_DECORATIONS = {"headerlink", "linenos", "lineno", "mw-editsection", "sr-only", "visually-hidden"}
_STRUCK = {"line-through", "text-decoration-line-through", "strikethrough"}
_ANCHOR_SIGNS = re.compile("[#\xb6\xa7\u2191\u21a9\u200b\ufe0e]+")


def drop_code(page: HtmlElement) -> None:
    """Removes scripts and styles, which would count as text in what is measured next."""
    tree.drop(tree.outermost(page, lambda each: each.tag in ("head", "script", "style")))


def is_hidden(element: HtmlElement) -> bool:
    if element.get("role") == "tabpanel" or element.tag == "body":
        return False
    is_marked = element.get("hidden", "until-found").lower() != "until-found"
    return is_marked or any(hides(*pair) for pair in style(element).items())


def drop_unseen(page: HtmlElement) -> list[str]:
    """Removes hidden and struck text, and warns if that is much of the page."""
    tree.drop(tree.outermost(page, _is_not_text))
    before = tree.non_link_length(page)
    unseen = list(tree.outermost(page, lambda each: is_hidden(each) or _is_struck(each)))
    gone = []
    for each in unseen:
        has_place = "hidden" not in each.attrib and style(each).get("display") != "none"
        # A cell keeps its column, and an item its number.
        if has_place and next(each.iter(*tree.BLOCKS), None) is not None:
            _blank(each)
        else:
            gone.append(each)
    tree.drop(gone)
    if (lost := before - tree.non_link_length(page)) > max(200, before / 3):
        return [f"{lost / before:.0%} of its text is hidden or struck through, and was left out"]
    return []


def _blank(element: HtmlElement) -> None:
    for each in element.iter():
        each.text = None
        if each is not element:
            each.tail = None


def _is_not_text(element: HtmlElement) -> bool:
    if element.tag in _INVISIBLE or element.tag in _CONTROLS:
        return element.tag != "button" or element.getparent().tag not in tree.HEADINGS
    is_anchor = element.tag == "a" and "#" in element.get("href", "")
    if is_anchor and _ANCHOR_SIGNS.fullmatch(element.text_content().strip()):
        return True
    classes = _DECORATIONS.intersection(tree.names(element))
    return bool(classes) and not (element.tag in tree.CELLS and classes <= SCREEN_READER)


def _is_struck(element: HtmlElement) -> bool:
    return (
        element.tag in ("s", "del", "strike")
        or "line-through" in style(element).get("text-decoration", "")
        or not _STRUCK.isdisjoint(element.get("class", "").split())
    )
