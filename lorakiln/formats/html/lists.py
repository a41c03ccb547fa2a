"""Numbers a list's items as a browser shows them."""

import re

from lxml.html import HtmlElement

from lorakiln.formats.html import tree
from lorakiln.formats.html.styles import style
from lorakiln.formats.numerals import numeral

MARKER = "data-lorakiln-marker"
"""The attribute that gives an item its marker, whatever its place in the list."""
_PATH = "data-lorakiln-path"
_TYPES = {"a": "lower-alpha", "A": "upper-alpha", "i": "lower-roman", "I": "upper-roman"}
_CONTENT = re.compile(r"""(counters?)\(((?:"[^"]*"|[^()"])*)\)|"([^"]*)"|'([^']*)'""")
_OWN_NUMBER = re.compile(r"\s*(?:\(?\w{1,4}\)|\d+\.[\d.]*|[a-zA-Z]\.)\s")


def markers(element: HtmlElement) -> dict[HtmlElement, str]:
    """Returns the marker of each item that has anything but a bullet. Outer lists go first."""
    found = tree.outermost(element, lambda each: each.tag in tree.BLOCKS)
    items = [each for each in found if each.tag == "li"]
    step = -1 if "reversed" in element.attrib else 1
    number = tree.integer(element, "start", len(items) if step < 0 else 1)
    outer = next((each.get(_PATH, "") for each in element.iterancestors("li")), "").split()
    shared = _style(element) or ("decimal" if element.tag == "ol" else "")
    result = {}
    for item in items:
        number = tree.integer(item, "value", number)
        kind, path = _style(item) or shared, [*outer[-8:], str(number)]
        if MARKER in item.attrib:
            result[item] = item.get(MARKER)
        elif element.tag == "ol" or numeral(1, kind):
            item.set(_PATH, " ".join(path))
            if counted := _counted(style(item).get("content", ""), [*map(int, path)]):
                result[item] = counted
            elif kind == "none" and _OWN_NUMBER.match(item.text_content()):
                result[item] = ""
            else:
                result[item] = f"{numeral(number, kind) or number}."
        number += step
    return result


def _style(element: HtmlElement) -> str:
    words = style(element).get("list-style", "").split()
    stated = next((word for word in words if word == "none" or numeral(1, word)), "")
    return stated or _TYPES.get(element.get("type", ""), "")


def _counted(content: str, path: list[int]) -> str:
    """Fills in a rule such as `content: counters(item, ".")`, taking counters to follow lists."""
    tokens = _CONTENT.findall(content)
    count = sum(token[0] == "counter" for token in tokens)
    if count > len(path):
        return ""
    numbers, text = iter(path[len(path) - count :]), ""
    for function, arguments, *literal in tokens:
        kind = arguments.rpartition(",")[2].strip()
        if function:
            separator = re.search(r"""["'](.*)["']""", arguments)
            shown = path if function == "counters" else [next(numbers)]
            written = (numeral(each, kind) or str(each) for each in shown)
            text += (separator[1] if separator else "").join(written)
        else:
            text += "".join(literal)
    return " ".join(text.split())
