"""Writes HTML as the subset of Markdown that chunking uses: headings, fences, rows and lists.

Emphasis, links' addresses and pictures are left out. They would only be noise to train on.
"""

import re
from collections.abc import Iterator

from lxml.html import HtmlElement

from lorakiln.corpus.formats.markdown import escaped

HEADINGS = ("h1", "h2", "h3", "h4", "h5", "h6")
_BLOCKS = {
    *HEADINGS,
    *("address", "article", "aside", "blockquote", "body", "caption", "center", "dd", "details"),
    *("div", "dl", "dt", "fieldset", "figcaption", "figure", "footer", "form", "header", "hr"),
    *("legend", "li", "main", "ol", "p", "pre", "section", "summary", "table", "td", "th", "tr"),
    "ul",
}
_BREAK = "\0"  # stands for <br> while spaces are collapsed; no parsed text holds it


def to_markdown(element: HtmlElement) -> str:
    return "\n\n".join(_blocks(element))


def _blocks(element: HtmlElement) -> Iterator[str]:
    run: list[str] = []
    for part in _parts(element):
        if isinstance(part, str):
            run.append(part)
        else:
            yield from _paragraphs(run)
            yield from filter(None, _block(part))
            run = []
    yield from _paragraphs(run)


def _parts(element: HtmlElement) -> Iterator[str | HtmlElement]:
    """Yields the element's text and its outermost blocks, in order."""
    yield element.text or ""
    for child in element:
        if child.tag in _BLOCKS:
            yield child
        elif child.tag == "br":
            yield _BREAK
        else:
            if child.tag == "sup" and child.text_content()[:1].isdigit():
                yield "^"  # or 10 to the 3 would read as 103
            yield from _parts(child)
        yield child.tail or ""


def _paragraphs(run: list[str]) -> Iterator[str]:
    lines = (escaped(" ".join(line.split())) for line in "".join(run).split(_BREAK))
    return filter(None, re.split(r"\n{2,}", "\n".join(lines).strip()))


def _block(element: HtmlElement) -> Iterator[str]:
    if element.tag in HEADINGS:
        if heading := inline_text(element):
            yield f"{'#' * int(element.tag[1])} {heading}"
    elif element.tag == "pre":
        yield _code(element)
    elif element.tag in ("ul", "ol"):
        yield _list(element)
    elif element.tag == "table" and not _is_layout(element):
        yield from _table(element)
    else:
        yield from _blocks(element)


def inline_text(element: HtmlElement) -> str:
    parts = [
        part if isinstance(part, str) else f" {inline_text(part)} " for part in _parts(element)
    ]
    return " ".join("".join(parts).replace(_BREAK, " ").split())


def _code(element: HtmlElement) -> str:
    code = _verbatim(element).replace("\xa0", " ").strip("\n").rstrip()
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", code))])
    return f"{fence}\n{code}\n{fence}" if code else ""


def _verbatim(element: HtmlElement) -> str:
    """Returns preformatted text, with a line for each block, as some highlighters write it."""
    parts = [
        part.replace(_BREAK, "\n") if isinstance(part, str) else _verbatim(part).rstrip("\n") + "\n"
        for part in _parts(element)
    ]
    return "".join(parts)


def _list(element: HtmlElement) -> str:
    start = element.get("start", "")
    number = int(start) if start.isdecimal() and len(start) < 10 else 1
    items: list[str] = []
    for part in _parts(element):
        if isinstance(part, str):
            items += _paragraphs([part])
        elif part.tag != "li":
            items += filter(None, _block(part))
        elif text := "\n".join(_blocks(part)):
            marker = f"{number}. " if element.tag == "ol" else "- "
            number += 1
            if text.startswith(("#", "```")):  # either counts only at the start of a line
                items.append(text)
            else:
                items.append(marker + text.replace("\n", "\n" + " " * len(marker)))
    return "\n".join(items)


def _is_layout(table: HtmlElement) -> bool:
    """Returns whether the table lays out the page, or has cells that can't go on one line."""
    if table.get("role") == "presentation" or len(list(table.iter("td", "th"))) < 2:
        return True
    return next(table.iterdescendants("table", *HEADINGS), None) is not None or any(
        "\n" in _verbatim(code).strip() for code in table.iter("pre")
    )


def _table(table: HtmlElement) -> Iterator[str]:
    rows = []
    for part in _parts(table):
        if isinstance(part, str):
            yield from _paragraphs([part])
        elif part.tag != "tr":
            yield from _blocks(part)
        else:
            cells = [inline_text(cell).replace("|", "\\|") for cell in part]
            if any(cells):
                rows.append(f"| {' | '.join(cells)} |")
    yield "\n".join(rows)
