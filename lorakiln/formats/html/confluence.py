"""Turns Confluence's storage format, which is XML with tags of its own, into plain HTML."""

import re
from html import escape

from lxml.html import HtmlElement

from lorakiln.formats.html import tree
from lorakiln.formats.office import some
from lorakiln.formats.symbol_fonts import CROSS, TICK

_SIGN = re.compile(r"<ac:\w|<time\s[^<>]*+(?<=/)>")
_CDATA = re.compile(r"<!\[CDATA\[((?:(?!<!\[CDATA\[).)*?)\]\]>", re.DOTALL)
_SELF_CLOSED = re.compile(r"<((?:ac|ri):[\w-]++|time\b)([^<>]*+)(?<=/)>")
_TAGS = {
    **dict.fromkeys(["ac:rich-text-body", "ac:layout-cell", "ac:adf-content"], "div"),
    **{"ac:plain-text-body": "pre", "ac:task-list": "ul", "ac:task": "li"},
}
_UNSEEN = (
    *("ac:parameter", "ac:placeholder", "ac:task-id", "ac:task-uuid"),
    *("ac:adf-attribute", "ac:adf-fallback"),
)
_TARGETS = ("ri:content-title", "ri:filename", "ri:username", "ri:space-key", "ac:anchor")
_NOTES = ("info", "note", "tip", "warning")
_WITHOUT_CONTENT = ("anchor", "toc")


def is_confluence(source: str) -> bool:
    return bool(_SIGN.search(source))


def without_xml(source: str) -> str:
    """Rewrites what an HTML parser misreads: CDATA, and tags that close themselves."""
    source = _CDATA.sub(lambda match: escape(match[1]), source)
    return _SELF_CLOSED.sub(lambda match: f"<{match[1]}{match[2][:-1]}></{match[1]}>", source)


def write_macros(page: HtmlElement) -> list[str]:
    """Writes what Confluence shows for its tags, and warns of what only its server knows."""
    missing: dict[str, None] = {}
    for each in list(page.iter()):
        if each.tag in _TAGS:
            each.tag = _TAGS[each.tag]
        elif each.tag in ("ac:structured-macro", "ac:macro"):
            if not _write_macro(each):
                missing[each.get("ac:name", "macro")] = None
        elif each.tag == "ac:link" and not tree.plain_text(each):
            names = (part.get(name) for name in _TARGETS for part in each.iter())
            tree.replace(each, next(filter(None, names), ""))
            if not each.text:
                missing["a link's name"] = None
        elif each.tag == "ac:task-status":
            tree.replace(each, "[x] " if each.text == "complete" else "[ ] ")
        elif each.tag == "ac:emoticon":
            sign = {"tick": TICK, "cross": CROSS}.get(each.get("ac:name", ""), "")
            tree.replace(each, sign or each.get("ac:emoji-fallback", ""))
        elif each.tag == "time" and not tree.plain_text(each):
            tree.replace(each, each.get("datetime", ""))
    tree.drop(tree.outermost(page, lambda each: each.tag in _UNSEEN))
    said = f"left out what Confluence fills in when it shows the page: {some(list(missing))}"
    return [said] if missing else []


def _write_macro(macro: HtmlElement) -> bool:
    """Shows a macro's title and its kind of note. Returns whether the file holds its content."""
    name = macro.get("ac:name", "")
    parameters = [each for each in macro if each.tag == "ac:parameter"]
    shown = [each for each in parameters if each.get("ac:name") in ("title", "key")]
    for each in shown:
        each.tag = "span"
    if name in _NOTES:
        macro.tag, macro.text = "div", f"{name.title()}: "
    return bool(shown) or len(macro) > len(parameters) or name in _WITHOUT_CONTENT
