"""Finds a page's main content, without the site's navigation, header and footer.

Extractors that score blocks by how much they look like prose drop code, tables and short sections.
This removes only what the markup marks as something else, and bars of links at the edges.
"""

from itertools import takewhile

from lxml.html import HtmlElement

from lorakiln.formats.html import boilerplate, tree

_MAIN_IDS = ("main", "content", "main-content", "maincontent", "main_content")


def main_content(page: HtmlElement) -> HtmlElement:
    """Strips the boilerplate from the page in place, and returns the element with its text."""
    declared = [each for each in page.iter() if each.tag == "main" or each.get("role") == "main"]
    main = declared[0] if len(declared) == 1 and tree.text_length(declared[0]) else page
    heading = _own_heading(page)
    total = tree.non_link_length(main)
    top = boilerplate.top_headers(page)

    def is_around(each: HtmlElement) -> bool:
        return boilerplate.is_boilerplate(each, top) and not _wraps_the_text(each, total)

    tree.drop(tree.outermost(main, is_around))
    if main is page:
        _drop_link_columns(page)
        main = _likely_main(page)
        _trim_links(main, from_end=False)
        _trim_links(main, from_end=True)
    if heading is not None and main.find(".//h1") is None and heading not in main.iterancestors():
        tree.drop([heading])
        heading.tail, main.text = main.text, None
        main.insert(0, heading)
    return main


def _own_heading(page: HtmlElement) -> HtmlElement | None:
    """Returns the page's <h1>, skipping one that is a link and so is the site's name."""
    for heading in page.iter("h1"):
        if tree.non_link_length(heading) and not heading.xpath(
            "ancestor::nav | ancestor::a | ancestor::aside"
        ):
            return heading
    return None


def _wraps_the_text(element: HtmlElement, total: int) -> bool:
    """Detects boilerplate markup that holds the main text, such as an unclosed header."""
    share = tree.non_link_length(element) / max(1, total)
    has_sections = next(element.iter("article", "h1", "h2"), None) is not None
    return share > (0.5 if has_sections and element.tag == "div" else 0.9)


def _drop_link_columns(page: HtmlElement) -> None:
    """Drops the menu cells beside the text, where a table lays out the page."""
    most = tree.non_link_length(page) / 2
    for row in list(page.iter("tr")):
        menus = [cell for cell in row if _is_link_bar(cell)]
        if menus and any(tree.non_link_length(cell) > most for cell in row):
            tree.drop(menus)


def _likely_main(page: HtmlElement) -> HtmlElement:
    """Returns the innermost element that is named as the main one and has nearly all the text."""
    named = [
        each
        for each in page.iterdescendants()
        if each.tag == "article" or each.get("id", "").lower() in _MAIN_IDS
    ]
    nearly_all = 0.95 * tree.non_link_length(page)
    return next(
        (each for each in reversed(named) if tree.non_link_length(each) >= nearly_all > 0),
        page,
    )


def _trim_links(box: HtmlElement, from_end: bool) -> None:
    for child in list(reversed(box) if from_end else box):
        before = child.getprevious()
        outer_text = child.tail if from_end else box.text if before is None else before.tail
        if (outer_text or "").strip():
            return
        if not tree.text_length(child):
            continue
        is_introduced = before is not None and (
            before.tag in tree.HEADINGS or before.text_content().rstrip().endswith(":")
        )
        if child.tag not in (*boilerplate.CONTAINERS, "body") or is_introduced:
            return
        if not _is_link_bar(child):
            _trim_links(child, from_end)
            return
        if outer_text and not (child.tail or "").strip():
            child.tail = None  # or the spaces would pile up, and be copied for every bar
        tree.drop([child])


def _is_link_bar(element: HtmlElement) -> bool:
    is_text = element.tag == "body" or next(element.iter("h1", "pre"), None) is not None
    return not is_text and len(element.findall(".//a[@href]")) > 1 and tree.is_mostly_links(element)


def close_headings(page: HtmlElement) -> None:
    """Ends each heading that was left open, at its first block or line break."""
    for heading in list(page.iter(*tree.HEADINGS)):
        text = tree.plain_text(heading)
        blocks = [each for each in heading.iterdescendants(*tree.BLOCKS) if tree.text_length(each)]
        has_prose = any(each.tag in tree.HEADINGS for each in blocks) or text.endswith(".")
        if len(text) <= (200 if blocks else 500) and not (blocks and has_prose):
            continue
        title = heading.makeelement(heading.tag)
        title.text = tree.storable(heading.text or "")
        inline = takewhile(lambda each: next(each.iter("br", *tree.BLOCKS), None) is None, heading)
        title.extend(list(inline))
        if len(text) > 200 or tree.text_length(title):  # or else the block is the title
            heading.tag = "div"
        if heading.tag != "div" or tree.text_length(title) > 200:
            title.tag = "span"
        heading.text = None
        heading.insert(0, title)
