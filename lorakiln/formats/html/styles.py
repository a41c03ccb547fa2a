"""Applies the simple rules of a page's own style sheets, where they change what a reader sees."""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from lxml.html import HtmlElement

from lorakiln.formats.html.tree import names, plain_text, storable

_PROPERTY = re.compile(r"display|visibility|text-decoration|list-style|vertical-align|content")
_DECLARATION = re.compile(r"(?:^|;)[\s*]*([\w-]+)\s*:([^;!]*)")
_SHORTHANDS = {"text-decoration-line": "text-decoration", "list-style-type": "list-style"}
# Longer chains, and tests of siblings, can take time that grows faster than the page.
_SIMPLE = re.compile(r"(?:[\w.#*-]+[ >]+){0,2}[\w.#*-]+(?:::?(?:before|marker))?")
_MOST_RULES = 2000
_SUBJECT = re.compile(r"(?:^|[ >+~])((?:[\w.#*-]|\[[^\]]*\]|:(?:first|last)-child)+)$")
_DOUBT = "data-lorakiln-doubt"
"""The attribute that marks what a rule, too complex to apply, may hide or strike through."""
_HIDING_CLASSES = {"hidden", "hide", "is-hidden", "d-none", "invisible"}


def style(element: HtmlElement) -> dict[str, str]:
    """Returns the properties in the element's `style`. Only `content` keeps its case."""
    found = {}
    for name, value in _DECLARATION.findall(element.get("style", "")):
        name = _SHORTHANDS.get(name.lower(), name.lower())
        found[name] = value.strip() if name == "content" else value.strip().lower()
    return found


def hides(name: str, value: str) -> bool:
    return (name, value) in (("display", "none"), ("visibility", "hidden"))


def apply_style_sheets(page: HtmlElement) -> list[str]:
    """Puts the sheets' properties ahead of each element's own `style`, and returns warnings."""
    sheets = [each for each in page.iter("style") if each.get("media", "").lower() != "print"]
    if not sheets:
        return []
    import cssselect2  # slow to import, and often not needed

    (shown, simple, doubtful), rules = (cssselect2.Matcher() for _ in range(3)), 0
    used = {name for each in page.iter() for name in names(each)}
    for sheet in sheets:
        is_conditional = "(" in sheet.get("media", "")
        for selector, properties, always in _rules(sheet.text or "", not is_conditional):
            if rules > _MOST_RULES:
                break
            with suppress(cssselect2.SelectorError):
                if always and _SIMPLE.fullmatch(selector) and _names(selector) <= used:
                    simple.add_selector(cssselect2.compile_selector_list(selector)[0], properties)
                    rules += 1
                elif always and (subject := _unseen(selector, properties, used)):
                    doubtful.add_selector(cssselect2.compile_selector_list(subject)[0], None)
                    rules += 1
                if (subject := _revealed(selector, properties, always)) and _names(subject) <= used:
                    shown.add_selector(cssselect2.compile_selector_list(subject)[0], None)
                    rules += 1
    for each in cssselect2.ElementWrapper.from_html_root(page).iter_subtree():
        found: dict[str, str] = {}
        for *_, pseudo, properties in simple.match(each):
            found |= {k: v for k, v in properties.items() if (k == "content") == bool(pseudo)}
        if any(hides(*pair) for pair in found.items()) and (
            shown.match(each) or next(each.etree_element.iter("h1", "main"), None) is not None
        ):
            found = {name: value for name, value in found.items() if not hides(name, value)}
        if doubtful.match(each) and not shown.match(each):
            each.etree_element.set(_DOUBT, "")
        if found:
            own = each.etree_element.get("style", "")
            given = "".join(f"{name}:{value};" for name, value in found.items())
            each.etree_element.set("style", storable(given + own))
    if rules > _MOST_RULES:
        return [f"only {_MOST_RULES:,} of its style rules were applied, so hidden text may remain"]
    return []


def doubtful_text(main: HtmlElement, has_linked_sheet: bool) -> list[str]:
    """Warns of kept text that a browser probably doesn't show."""
    for each in main.iter():
        classes = each.get("class", "").split()
        # Such as `hidden md:block` and `d-none d-md-block`, which wider screens show.
        is_responsive = any(":" in name or name.count("-") == 2 for name in classes)
        is_named = has_linked_sheet and _HIDING_CLASSES.intersection(classes) and not is_responsive
        if (is_named or _DOUBT in each.attrib) and (text := plain_text(each)):
            return [f"kept text that a style sheet may hide or strike through: {text[:60]!r}"]
    return []


def _unseen(selector: str, properties: dict[str, str], used: set[str]) -> str:
    """Returns the last part of a selector that hides or strikes something on this page."""
    strikes = "line-through" in properties.get("text-decoration", "")
    applies = _names(selector) <= used and not re.search(r":(?:hover|focus|checked)", selector)
    is_unseen = strikes or any(hides(*pair) for pair in properties.items())
    return match[1] if applies and is_unseen and (match := _SUBJECT.search(selector[-200:])) else ""


def _names(selector: str) -> set[str]:
    return set(re.findall(r"[.#]([\w-]+)", selector.lower()))


def _revealed(selector: str, properties: dict[str, str], always: bool) -> str:
    """Returns a selector for what this rule shows in some state, or on some screens."""
    shows = any(
        name in ("display", "visibility") and not hides(name, value)
        for name, value in properties.items()
    )
    if not shows or re.search(r":(?:hover|focus|:?before|:?after)", selector):
        return ""
    subject = re.match(r"\w*[.#][\w-]+", re.split(r"[ >+~]", selector)[-1])
    return subject[0] if subject and not (always and subject[0] == selector) else ""


def _rules(css: Any, always: bool, depth: int = 0) -> Iterator[tuple[str, dict[str, str], bool]]:
    """Yields each selector, its properties that matter, and whether it holds on every screen."""
    import tinycss2

    for rule in tinycss2.parse_stylesheet(css, skip_comments=True, skip_whitespace=True):
        if getattr(rule, "content", None) is None:
            continue
        try:
            prelude = " ".join(tinycss2.serialize(rule.prelude).split())
            if rule.type == "qualified-rule":
                properties = {
                    _SHORTHANDS.get(each.lower_name, each.lower_name): text.strip()
                    for each in tinycss2.parse_blocks_contents(rule.content)
                    if each.type == "declaration" and _PROPERTY.match(each.lower_name)
                    if len(text := tinycss2.serialize(each.value)) < 200
                    if each.lower_name != "content" or "counter" in text
                }
                if properties:
                    yield from ((each.strip(), properties, always) for each in prelude.split(","))
            elif prelude != "print" and depth < 4:
                holds = rule.lower_at_keyword == "layer" or prelude in ("screen", "all")
                yield from _rules(rule.content, always and holds, depth + 1)
        except RecursionError:  # brackets that are never closed
            continue
