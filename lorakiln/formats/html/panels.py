"""Opens accordions and tabs, whose text is hidden only until someone asks for it."""

import re

from lxml.html import HtmlElement

from lorakiln.formats.html import tree
from lorakiln.formats.html.unseen import is_hidden

_TARGETS = ("aria-controls", "data-bs-target", "data-target", "href")
_TOGGLE = re.compile(r"accordion|faq|question|collaps")
_PANEL = re.compile(
    r"(?:\w+[-_]+)?(?:answer|collapse)[-_]?\d*|faq[-_]*a"
    r"|(?:\w+[-_]+)?(?:accordion|faq|collapsible|tabs?)[-_]*(?:body|content|panel?|text|answer)"
)
_POPUP = re.compile(r"menu|modal|dialog|drop-?down|pop-?(?:up|over)|tooltip|listbox|search|share")
_COMMAND = re.compile(
    r"(?:show|hide|toggle|expand|collapse|(?:read|see|view|load) (?:more|less|all))\b[^?]*"
    r"|more|less|menu|open|close|\W*",
    re.IGNORECASE,
)


def unfold(page: HtmlElement) -> None:
    """Shows the panels of accordions and tabs, each after the question or label that opens it."""
    by_id = {each.get("id"): each for each in page.iter() if each.get("id")}
    labels: dict[HtmlElement, HtmlElement] = {}
    for each in page.iterdescendants():
        if each.get("role") == "tabpanel" and each.get("aria-labelledby") in by_id:
            if (label := by_id[each.get("aria-labelledby")]).get("role") == "tab":
                labels.setdefault(each, label)
        elif (panel := _opened_by(each, by_id)) is not None:
            labels.setdefault(panel, each)
    for panel, label in labels.items():
        if not _is_content(panel) or _is_popup(label) or label.get("aria-haspopup"):
            continue
        text = tree.plain_text(label)
        if _COMMAND.fullmatch(text) or panel in label.iterancestors():
            pass
        elif _is_tab(label) and label not in panel.iterancestors():
            panel.insert(0, heading := panel.makeelement("p"))
            heading.text, heading.tail = tree.storable(text), tree.storable(panel.text or "")
            panel.text = None
            tree.replace(label, "")
        elif label.tag == "button":
            label.tag = "span" if label.getparent().tag in tree.HEADINGS else "div"
        _show(panel)
    for each in page.iterdescendants():
        if is_hidden(each) and _is_named_as_panel(each) and _is_content(each):
            _show(each)


def _opened_by(label: HtmlElement, by_id: dict[str, HtmlElement]) -> HtmlElement | None:
    """Returns the panel that a label opens: the one it names, or else the one after it."""
    toggle = label.get("data-bs-toggle") or label.get("data-toggle")
    is_toggle = "aria-expanded" in label.attrib or toggle == "collapse" or _is_tab(label)
    if is_toggle or label.tag == "button":
        for attribute in _TARGETS:
            if (name := label.get(attribute, "").removeprefix("#")) in by_id:
                return by_id[name]
    is_named = bool(_TOGGLE.search(" ".join(tree.names(label))))
    can_ask = "onclick" in label.attrib or label.tag in ("button", "dt", "summary", *tree.HEADINGS)
    if not (is_toggle or is_named or can_ask):
        return None
    is_wrapped = label.getnext() is None and label.getprevious() is None
    panel = (label.getparent() if is_wrapped and label.tag == "button" else label).getnext()
    if panel is None or panel.tag not in tree.BLOCKS or _is_tab(label):
        return None
    is_toggle = is_toggle or (is_named and label.tag == "button")
    return panel if is_toggle or tree.plain_text(label).endswith("?") else None


def _is_tab(label: HtmlElement) -> bool:
    toggle = label.get("data-bs-toggle") or label.get("data-toggle")
    return label.get("role") == "tab" or toggle in ("tab", "pill")


def _is_named_as_panel(element: HtmlElement) -> bool:
    return element.tag in tree.BLOCKS and any(map(_PANEL.fullmatch, tree.names(element)))


def _is_popup(element: HtmlElement) -> bool:
    words = [element.tag, element.get("role", ""), element.get("class", "").lower()]
    return bool(_POPUP.search(" ".join(words)))


def _is_content(panel: HtmlElement) -> bool:
    return not _is_popup(panel) and tree.non_link_length(panel) > tree.text_length(panel) / 5


def _show(panel: HtmlElement) -> None:
    panel.attrib.pop("hidden", None)
    if is_hidden(panel):
        panel.set("style", tree.storable(f"{panel.get('style')};display:block;visibility:visible"))
