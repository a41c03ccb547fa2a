"""Reads the text within a block, and keeps raised and lowered digits apart from numbers."""

import re
from collections.abc import Iterator

from lxml.html import HtmlElement

from lorakiln.formats.html import tree
from lorakiln.formats.html.lists import markers
from lorakiln.formats.html.styles import style
from lorakiln.formats.scripts import IN_HTML, IN_HTML_LINK, subscript, superscript

# These stand for markup while text is joined. No parsed text holds a NUL or a lone surrogate.
BREAK, _SUP, _SUB, _NOTE, _END = "\0", "\ud800", "\ud801", "\ud802", "\ud803"
_MARKS = re.compile("[\ud800-\ud803]")
_SCRIPT = re.compile("([\ud800-\ud802])([^\ud800-\ud803]*)\ud803")
_SPLIT_SIGN = re.compile("(\ud800[-+\u2212\u2013])\ud803\ud800")


def parts(element: HtmlElement) -> Iterator[str | HtmlElement]:
    """Yields the element's text and its outermost blocks, in order. Use `joined` on the text."""
    yield element.text or ""
    for child in element:
        if child.tag in tree.BLOCKS:
            yield child
        elif child.tag == "br":
            yield BREAK
        elif child.tag == "sup" and next(child.iter(*tree.BLOCKS), None) is not None:
            yield "^" if child.text_content()[:1].isdigit() else ""
            yield from parts(child)
        elif mark := _mark(child):
            yield from (mark, *parts(child), _END)
        else:
            yield from parts(child)
        yield child.tail or ""


def _mark(element: HtmlElement) -> str:
    position = style(element).get("vertical-align") if "style" in element.attrib else None
    if element.tag == "sup" or position == "super":
        links = (*element.iter("a"), element.getparent())
        return _NOTE if any("#" in each.get("href", "") for each in links) else _SUP
    if element.tag == "a" and "#" in element.get("href", ""):
        kind = f"{element.get('role')} {element.get('class')}"
        return _END if re.search("noteref|footnote", kind) else ""  # only parts it from a number
    return _SUB if element.tag == "sub" or position == "sub" else ""


def joined(run: list[str]) -> str:
    text = _SPLIT_SIGN.sub(r"\1", "".join(run))
    if not _MARKS.search(text):
        return text
    text = _SCRIPT.sub(_script, text)
    text = re.sub(rf"[{_SUP}{_NOTE}](?=\d)", "^", text)
    return _MARKS.sub("", re.sub(rf"(?<=\d){_END}+(?=\d)", " ", text))


def _script(match: re.Match[str]) -> str:
    """Returns a superscript, a subscript or a footnote's mark as plain text."""
    mark, text = match.groups()
    before, bare = match.string[max(0, match.start() - 1) : match.start()], text.strip()
    if mark == _SUB:
        return subscript(before, text) + _END
    if mark == _NOTE and before.isdigit() and bare[:1].isalnum():
        return text.replace(bare, f"[{bare}]")
    return superscript(before, text, IN_HTML_LINK if mark == _NOTE else IN_HTML) + _END


def inline_text(element: HtmlElement) -> str:
    """Returns the element's text as one line, with the numbers of any list in it."""
    numbers = markers(element) if element.tag in ("ol", "ul") else {}
    run = []
    for part in parts(element):
        if isinstance(part, str):
            run.append(part)
        elif text := inline_text(part):
            is_next_row = part.tag == "tr" and part.getprevious() is not None
            run.append(f"{';' if is_next_row else ''} {numbers.get(part, '')} {text} ")
        else:
            run.append(" ")
    return " ".join(joined(run).replace(BREAK, " ").split())


def verbatim(element: HtmlElement) -> str:
    """Returns preformatted text, with a line for each block, as some highlighters write it."""
    run = [
        part if isinstance(part, str) else verbatim(part).rstrip("\n") + "\n"
        for part in parts(element)
    ]
    return joined(run).replace(BREAK, "\n")
