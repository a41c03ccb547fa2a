"""Finds a page's main content, without the site's navigation, header and footer.

Extractors that score blocks by how much they look like prose drop code, tables and short sections.
This removes only what the markup marks as something else, and bars of links at the edges.
"""

from lxml.html import HtmlElement

from lorakiln.corpus.formats.html import boilerplate
from lorakiln.corpus.formats.html.to_markdown import HEADINGS

_MAIN_IDS = ("main", "content", "main-content", "maincontent", "main_content")


def main_content(page: HtmlElement) -> HtmlElement:
    """Strips the boilerplate from the page in place, and returns the element with its text."""
    for element in [each for each in page.iterdescendants() if boilerplate.is_hidden(each)]:
        element.drop_tree()
    declared = page.xpath("//main | //*[@role='main']")
    main = declared[0] if len(declared) == 1 and boilerplate.text_length(declared[0]) else page
    heading = _own_heading(page)
    total = boilerplate.non_link_length(main)
    for element in [each for each in main.iterdescendants() if boilerplate.is_boilerplate(each)]:
        if not _wraps_the_text(element, total):
            element.drop_tree()
    if main is page:
        _drop_link_columns(page)
        main = _likely_main(page)
        _trim_links(main, from_end=False)
        _trim_links(main, from_end=True)
    if heading is not None and main.find(".//h1") is None:
        heading.drop_tree()
        heading.tail, main.text = main.text, None
        main.insert(0, heading)
    return main


def _own_heading(page: HtmlElement) -> HtmlElement | None:
    """Returns the page's <h1>, skipping one that is a link and so is the site's name."""
    for heading in page.iter("h1"):
        if boilerplate.non_link_length(heading) and not heading.xpath(
            "ancestor::nav | ancestor::a | ancestor::aside"
        ):
            return heading
    return None


def _wraps_the_text(element: HtmlElement, total: int) -> bool:
    """Detects boilerplate markup that holds the main text, such as an unclosed header."""
    share = boilerplate.non_link_length(element) / max(1, total)
    has_sections = next(element.iter("article", "h1", "h2"), None) is not None
    return share > (0.5 if has_sections and element.tag == "div" else 0.9)


def _drop_link_columns(page: HtmlElement) -> None:
    """Drops the menu cells beside the text, where a table lays out the page."""
    most = boilerplate.non_link_length(page) / 2
    for row in list(page.iter("tr")):
        menus = [cell for cell in row if _is_link_bar(cell)]
        if menus and any(boilerplate.non_link_length(cell) > most for cell in row):
            for cell in menus:
                cell.drop_tree()


def _likely_main(page: HtmlElement) -> HtmlElement:
    """Returns the innermost element that is named as the main one and has nearly all the text."""
    named = [
        each
        for each in page.iterdescendants()
        if each.tag == "article" or each.get("id", "").lower() in _MAIN_IDS
    ]
    nearly_all = 0.95 * boilerplate.non_link_length(page)
    return next(
        (each for each in reversed(named) if boilerplate.non_link_length(each) >= nearly_all > 0),
        page,
    )


def _trim_links(box: HtmlElement, from_end: bool) -> None:
    for child in list(reversed(box) if from_end else box):
        before = child.getprevious()
        outer_text = child.tail if from_end else box.text if before is None else before.tail
        if (outer_text or "").strip():
            return
        if not boilerplate.text_length(child):
            continue
        is_introduced = before is not None and (
            before.tag in HEADINGS or before.text_content().rstrip().endswith(":")
        )
        if child.tag not in (*boilerplate.CONTAINERS, "body") or is_introduced:
            return
        if not _is_link_bar(child):
            _trim_links(child, from_end)
            return
        child.drop_tree()


def _is_link_bar(element: HtmlElement) -> bool:
    is_text = element.tag == "body" or next(element.iter("h1", "pre"), None) is not None
    return (
        not is_text
        and len(element.findall(".//a[@href]")) > 1
        and boilerplate.is_mostly_links(element)
    )
