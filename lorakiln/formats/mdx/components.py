"""Says what text a JSX tag stands for."""

import re

from lorakiln.formats.mdx.jsx import STRING, Tag, literal

VOID = {"br", "hr", "img", "input", "col", "source", "wbr", "link", "meta"}
TABLE = {"table", "caption", "thead", "tbody", "tfoot", "tr", "th", "td"}
_UNSEEN = {"del", "s", "strike", "script", "style", "svg", "head", "Head", "Helmet"}
_STYLED_AWAY = re.compile(r"""line-through|display\W+none|visibility\W+hidden""")
_TITLES = ("title", "label", "header", "heading", "question", "summary", "term", "name", "text")
_FIELDS = ("path", "query", "body", "param", "field")
_DETAILS = ("type", "default", "defaultValue", "version", "since", "price", "date")
_FLAGS = ("required", "optional", "deprecated")
_SENTENCES = ("subtitle", "description", "caption", "answer", "content", "message", "tip")
_ALERTS = {"Warning", "Caution", "Danger", "Deprecated"}


def is_unseen(tag: Tag) -> bool:
    styles = " ".join(tag.props.get(name, "") for name in ("style", "className", "class"))
    is_hidden = tag.props.get("hidden") == "true"
    return tag.name in _UNSEEN or is_hidden or bool(_STYLED_AWAY.search(styles))


def is_component(tag: Tag) -> bool:
    return tag.name[:1].isupper() or "." in tag.name


def caption(tag: Tag) -> str:
    """Returns what a component's props tell the reader, such as a tab's label."""
    props = {name: value for name, value in tag.props.items() if not value.startswith("{")}
    if tag.name == "Tabs":  # its props choose among the tabs
        return ""
    titles = [props[name] for name in (*_TITLES, *_FIELDS) if props.get(name)]
    if not titles and "Tab" in tag.name:
        titles = [props.get("value", "")]
    details = [f"{name}: {props[name]}" for name in _DETAILS if name in props]
    details += [name for name in _FLAGS if props.get(name) == "true"]
    if tag.name in _ALERTS and not titles:
        titles = [tag.name]
    title = ", ".join(dict.fromkeys(titles))
    if details:
        title = f"{title} ({', '.join(details)})" if title else ", ".join(details)
    parts = [title, *(props.get(name, "") for name in _SENTENCES)]
    return " ".join(": ".join(filter(None, parts)).split())


def tab_labels(tag: Tag) -> list[str]:
    """Returns the labels of `<Tabs items={[...]}>`, whose tabs have none of their own."""
    items = tag.props.get("items", "") if tag.name == "Tabs" else ""
    return [] if "{" in items[1:] else [literal(item) or "" for item in re.findall(STRING, items)]


def tab(tag: Tag) -> str:
    return caption(tag)[:100] if tag.name in ("Tab", "TabItem", "Tabs.Tab") else ""


def shows_more(tag: Tag) -> bool:
    """Detects a component that makes its own text, or takes it from props that are code."""
    has_data = any(value.startswith(("{[", "{<", "{`")) for value in tag.props.values())
    is_opaque = tag.is_empty and not (caption(tag) or "Icon" in tag.name or "src" in tag.props)
    return is_opaque or (has_data and "Tabs" not in tag.name)


def icon_text(tag: Tag) -> str:
    """Returns a text for an empty component in a table's cell, where a blank would mislead."""
    names = (tag.props.get(name) for name in ("alt", "aria-label", "icon"))
    return next(filter(None, names), caption(tag) or tag.name)


def element_text(tag: Tag, before: str, after: str) -> str:
    """Returns the Markdown for an HTML tag that lies between these two characters."""
    if re.fullmatch("h[1-6]", tag.name):
        return "\n" if tag.closes else f"\n{'#' * int(tag.name[1])} "
    if tag.name == "input" and tag.props.get("type") in ("checkbox", "radio"):
        is_checked = "true" in (tag.props.get("checked"), tag.props.get("defaultChecked"))
        return "☒" if is_checked else "☐"
    if tag.name in ("sup", "sub"):  # neither may join a number
        if tag.closes:
            return " " if after.isdigit() else ""
        if tag.name == "sup":
            return "^"
        return "_" if before.isdigit() else ""
    if tag.name == "code":
        return "`"
    return " " if tag.name in ("br", "p", "div", "summary", "dt", "dd", "li") else ""
