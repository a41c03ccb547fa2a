"""Measures and edits a parsed page, in time that grows linearly with its size."""

import re
from collections.abc import Callable, Iterable, Iterator

from lxml.html import HtmlElement

HEADINGS = ("h1", "h2", "h3", "h4", "h5", "h6")
CELLS = ("td", "th")
BLOCKS = {
    *HEADINGS,
    *("address", "article", "aside", "blockquote", "body", "caption", "center", "dd", "details"),
    *("div", "dl", "dt", "fieldset", "figcaption", "figure", "footer", "form", "header", "hr"),
    *("legend", "li", "main", "ol", "p", "pre", "section", "summary", "table", "td", "th", "tr"),
    "ul",
}
_NOT_XML = re.compile("[\0-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")


def names(element: HtmlElement) -> list[str]:
    """Returns the element's id and classes."""
    return f"{element.get('id', '')} {element.get('class', '')}".lower().split()


def integer(element: HtmlElement, attribute: str, default: int) -> int:
    """Reads an attribute as browsers do, which take `2px` for 2."""
    match = re.match(r"\s*([-+]?[0-9]{1,9})(?![0-9])", element.get(attribute, ""))
    return int(match[1]) if match else default


def is_picture(image: HtmlElement) -> bool:
    """Returns whether an image is too large for an icon."""
    return max(integer(image, side, 0) for side in ("width", "height")) > 100


def plain_text(element: HtmlElement) -> str:
    return " ".join(element.text_content().split())


def text_length(element: HtmlElement) -> int:
    return len(re.sub(r"\W+", "", element.text_content()))


def non_link_length(element: HtmlElement) -> int:
    """Counts the letters outside links."""
    links = (each for each in element.iter("a") if each.get("href") is not None)
    return max(0, text_length(element) - sum(map(text_length, links)))


def is_mostly_links(element: HtmlElement) -> bool:
    return non_link_length(element) < text_length(element) / 3


def outermost(root: HtmlElement, matches: Callable[[HtmlElement], bool]) -> Iterator[HtmlElement]:
    """Yields the descendants that match, without looking inside them."""
    for child in root:
        if matches(child):
            yield child
        else:
            yield from outermost(child, matches)


def drop(elements: Iterable[HtmlElement]) -> None:
    """Removes elements, given in order, and keeps the text between them.

    lxml's `drop_tree` would copy all the text gathered so far for each one.
    """
    tails: dict[tuple[HtmlElement, str], list[str]] = {}
    for element in list(elements):
        parent, before = element.getparent(), element.getprevious()
        if element.tail:
            place = (parent, "text") if before is None else (before, "tail")
            tails.setdefault(place, []).append(element.tail)
        parent.remove(element)
    for (holder, side), texts in tails.items():
        setattr(holder, side, storable("".join([getattr(holder, side) or "", *texts])))


def replace(element: HtmlElement, text: str, tag: str = "span") -> None:
    """Turns the element into one that holds only this text."""
    element.clear(keep_tail=True)
    element.tag, element.text = tag, storable(text)


def storable(text: str) -> str:
    """Blanks the control characters that lxml parses but refuses to be given."""
    return _NOT_XML.sub(" ", text)
