"""Recognises boilerplate, such as navigation and footers, from tags, roles, classes and ids."""

import re
from collections import Counter

from lxml import etree
from lxml.html import HtmlElement

from lorakiln.formats.html.tree import HEADINGS, is_mostly_links, names

CONTAINERS = {"div", "ul", "ol", "p", "table", "tbody", "tr", "td", "center", "form", "header"}

_ROLES = {"navigation", "banner", "contentinfo", "search", "dialog", "alertdialog", "menu"}


def _class_names(*stems: str) -> re.Pattern[str]:
    prefix = r"(?!(?:has|with|no|is|show)[-_])(?:[a-z]+[-_]+|top|side|main|sub|site|page|nav)?"
    suffix = r"(?:[-_]*(?:bar|banner|notice|links?|buttons|wrap|wrapper|container|left|right))?"
    return re.compile(f"{prefix}(?:{'|'.join(stems)}){suffix}")


_ANYWHERE = _class_names(
    "cookies?[-_](?:bar|banner|notice|consent)",
    "ads",
    "advert(?:isement)?",
    "breadcrumbs?",
    "skip[-_]link",
)
_AROUND_TEXT = re.compile(
    _class_names("footer", "foot", "masthead", "sidebar", "sphinxsidebar", "navbar").pattern
    + r"|(?:(?:site|page|top)[-_]?)?(?:header|head|logo|banner)|site|comments|nav|navigation"
)
# These count only on links, since they may as well be a restaurant's menu or a market's share.
_IF_LINKS = _class_names(
    *("nav", "navigation", "navheader", "menu", "sidebar", "footer", "toc", "table.of.contents"),
    *("pagination", "pager", "share", "social", "related", "tags"),
)


def is_boilerplate(element: HtmlElement, top: set[HtmlElement]) -> bool:
    if element.tag == "nav" or element.get("role") in _ROLES:
        return True
    if element.tag in ("footer", "aside"):
        return not _is_within_text(element) or is_mostly_links(element)
    if element.tag == "header":
        return _is_sites_header(element, top)
    if element.tag not in (*CONTAINERS, "section", "a") or not (own := names(element)):
        return False
    if any(map(_IF_LINKS.fullmatch, own)) and element.tag != "a" and is_mostly_links(element):
        return True
    if any(map(_ANYWHERE.fullmatch, own)):
        return not _is_named_for_its_heading(element)
    if element.tag in ("tr", "td") or not any(map(_AROUND_TEXT.fullmatch, own)):
        return False
    return not (_is_within_text(element) or _is_named_for_its_heading(element))


def top_headers(page: HtmlElement) -> set[HtmlElement]:
    """Returns the headers above the first <h1>, except those that title a series of posts."""
    above = []
    for event, each in etree.iterwalk(page, events=("start", "end"), tag=("header", "h1")):
        if (event, each.tag) == ("end", "h1"):
            break
        if (event, each.tag) == ("start", "header"):
            above.append(each)
    posts = {
        header: (header.getparent().tag, header.getparent().get("class"), header.get("class"))
        for header in above
        if next(header.iter("h1"), None) is None
    }
    alike = Counter(posts.values())
    return {header for header in above if alike[posts.get(header, ("", "", ""))] < 3}


def _is_sites_header(header: HtmlElement, top: set[HtmlElement]) -> bool:
    if _is_within_text(header) or any(each.tag == "h1" for each in header.find_class("title")):
        return False
    return is_mostly_links(header) or header in top


def _is_within_text(element: HtmlElement) -> bool:
    return any(
        each.tag in ("main", "article", "section", "blockquote", "figure")
        or each.get("role") == "main"
        for each in element.iterancestors()
    )


def _is_named_for_its_heading(element: HtmlElement) -> bool:
    """Detects a section whose id was generated from its heading, such as `navigation`."""
    heading = next(element.iterchildren(*HEADINGS), None)
    words = re.compile(r"[^\W\d_]+")
    name = words.findall(element.get("id", "").lower())
    return heading is not None and words.findall(heading.text_content().lower()) == name
