"""Recognises boilerplate, such as navigation and footers, from tags, roles, classes and ids."""

import re

from lxml.html import HtmlElement

from lorakiln.corpus.formats.html.to_markdown import HEADINGS

CONTAINERS = {"div", "ul", "ol", "p", "table", "tbody", "tr", "td", "center", "form", "header"}

_INVISIBLE = {
    "head",
    "script",
    "style",
    "template",
    "noscript",
    "svg",
    "iframe",
    "object",
    "canvas",
}
_CONTROLS = {"button", "select", "textarea", "dialog", "audio", "video"}
_HIDING = re.compile(r"display\s*:\s*none|visibility\s*:\s*hidden", re.IGNORECASE)
_DECORATION_CLASSES = {
    "headerlink",
    "linenos",
    "lineno",
    "mw-editsection",
    "sr-only",
    "visually-hidden",
}
_ANCHOR_SIGNS = re.compile("[#\xb6\xa7\u2191\u21a9\u200b\ufe0e]+")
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


def is_hidden(element: HtmlElement) -> bool:
    if element.tag in _INVISIBLE or element.tag in _CONTROLS:
        return element.tag != "button" or element.getparent().tag not in HEADINGS  # an accordion's
    is_anchor = element.tag == "a" and "#" in element.get("href", "")
    if is_anchor and _ANCHOR_SIGNS.fullmatch(element.text_content().strip()):
        return True
    hidden = element.get("hidden") in ("", "hidden") or _HIDING.search(element.get("style", ""))
    is_shown_later = element.get("role") == "tabpanel" or element.tag == "body"
    return bool(hidden and not is_shown_later) or not _DECORATION_CLASSES.isdisjoint(
        _names(element)
    )


def is_boilerplate(element: HtmlElement) -> bool:
    if element.tag == "nav" or element.get("role") in _ROLES:
        return True
    if element.tag in ("footer", "aside"):
        return not _is_within_text(element) or is_mostly_links(element)
    if element.tag == "header":
        return _is_sites_header(element)
    if element.tag not in (*CONTAINERS, "section", "a") or not (names := _names(element)):
        return False
    if any(map(_IF_LINKS.fullmatch, names)) and element.tag != "a" and is_mostly_links(element):
        return True
    if any(map(_ANYWHERE.fullmatch, names)):
        return not _is_named_for_its_heading(element)
    if element.tag in ("tr", "td") or not any(map(_AROUND_TEXT.fullmatch, names)):
        return False
    return not (_is_within_text(element) or _is_named_for_its_heading(element))


def is_mostly_links(element: HtmlElement) -> bool:
    return non_link_length(element) < text_length(element) / 3


def text_length(element: HtmlElement) -> int:
    return len(re.sub(r"\W+", "", element.text_content()))


def non_link_length(element: HtmlElement) -> int:
    """Counts the letters outside links."""
    links = (each for each in element.iter("a") if each.get("href") is not None)
    return max(0, text_length(element) - sum(map(text_length, links)))


def _is_sites_header(header: HtmlElement) -> bool:
    if _is_within_text(header) or any(each.tag == "h1" for each in header.find_class("title")):
        return False
    return is_mostly_links(header) or not header.xpath("preceding::h1[1]")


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


def _names(element: HtmlElement) -> list[str]:
    return f"{element.get('id', '')} {element.get('class', '')}".lower().split()
