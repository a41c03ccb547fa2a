"""Writes as text what a browser draws: the state of a form's controls, and equations."""

import re

from lxml.html import HtmlElement

from lorakiln.formats.html import tree
from lorakiln.formats.html.unseen import is_hidden
from lorakiln.formats.symbol_fonts import CHECKED, UNCHECKED

_BOXES = ("checkbox", "radio", "switch")
_UNSHOWN = ("hidden", "password", "search", "submit", "reset", "button", "image", "file")
# Style sheets use boxes with such names to open menus and tabs without a script.
_SWITCH = re.compile(r"toggle|(?<![a-z])(?:tab(?:s|bed)?|nav|menu|drawer|accordion)(?![a-z])")
_SITE_FORM = re.compile(r"search|comment|log-?in|sign-?(?:in|up)|subscri|newsletter")
_LINEAR_MATH = {"math", "semantics", "mstyle", "mrow", "mi", "mn", "mo", "mtext", "mspace", "msup"}


def write_controls(page: HtmlElement) -> None:
    """Writes ticked and empty boxes, and filled fields, except in a site's own forms."""
    for each in list(tree.outermost(page, lambda each: _is_control(each) or _is_site_form(each))):
        if not _is_control(each):
            continue
        if each.get("role") in _BOXES and each.tag != "input":
            box = CHECKED if each.get("aria-checked") == "true" else UNCHECKED
            if not is_hidden(each):
                tree.replace(each, f" {box} {tree.plain_text(each)} ")
        elif value := _value(each):
            tree.replace(each, f" {value} ")


def _is_control(element: HtmlElement) -> bool:
    is_box = element.get("role") in _BOXES and "aria-checked" in element.attrib
    return is_box or element.tag in ("input", "select", "textarea")


def _is_site_form(element: HtmlElement) -> bool:
    if element.tag != "form":
        return not {"modal", "hidden"}.isdisjoint(element.get("class", "").split())
    words = " ".join([*tree.names(element), element.get("role", ""), element.get("action", "")])
    return bool(_SITE_FORM.search(words.lower()))


def _value(control: HtmlElement) -> str:
    kind = control.get("type", "").lower()
    if kind in _BOXES:
        if control.get("role") == "button" or _SWITCH.search(
            " ".join([*tree.names(control), control.get("name", "").lower()])
        ):
            return ""
        return CHECKED if "checked" in control.attrib else UNCHECKED
    if is_hidden(control) or kind in _UNSHOWN:
        return ""
    if control.tag == "select":
        chosen = (each for each in control.iter("option") if "selected" in each.attrib)
        return ", ".join(tree.plain_text(each) for each in chosen if each.get("value") != "")
    value = control.text_content() if control.tag == "textarea" else control.get("value", "")
    return "" if re.match(r"\s*(?:<|https?:)", value) else value.strip()  # offered for copying


def write_equations(page: HtmlElement) -> list[str]:
    """Writes each equation as its TeX source, or as one line. Warns of those that have neither."""
    lost = 0
    for script in page.iter("script"):
        if script.get("type", "").startswith("math/tex"):
            tree.replace(script, script.text or "")
    for math in list(tree.outermost(page, lambda each: each.tag == "math")):
        sources = (e.text for e in math.iter("annotation") if "tex" in e.get("encoding", ""))
        if source := math.get("alttext") or next(sources, None):
            tree.replace(math, source)
            if "mwe-math-mathml-a11y" in tree.names(wrapper := math.getparent()):
                wrapper.attrib.clear()  # MediaWiki hides it, and shows a picture of it
        elif all(each.tag in _LINEAR_MATH for each in math.iter()):
            for exponent in math.findall(".//msup/*[2]"):
                exponent.tag = "sup"
        else:
            tree.replace(math, " ")
            lost += 1
    tree.drop(tree.outermost(page, lambda each: each.get("class") == "katex-html"))  # a second copy
    return [f"equations were left out ({lost}), since they have no TeX source"] if lost else []
