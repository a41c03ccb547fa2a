"""Reads a web page's title and main text. Nothing is ever fetched."""

import codecs
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import chain

from lxml import etree, html

from lorakiln.formats import limits
from lorakiln.formats.converted import Converted
from lorakiln.formats.errors import FormatError
from lorakiln.formats.html import confluence
from lorakiln.formats.html.icons import write_icons
from lorakiln.formats.html.main_content import close_headings, main_content
from lorakiln.formats.html.panels import unfold
from lorakiln.formats.html.styles import apply_style_sheets, doubtful_text
from lorakiln.formats.html.symbols import write_controls, write_equations
from lorakiln.formats.html.tables import tag_aria_tables
from lorakiln.formats.html.to_markdown import MarkdownWriter
from lorakiln.formats.html.unseen import drop_code, drop_unseen
from lorakiln.formats.text import read_text

_CHARSET = re.compile(rb"<(?:meta|\?xml)\s[^<>]*?(?:charset|encoding)\s*=[\s\"']*([\w-]+)", re.I)
# Unlike browsers, libxml2 drops what follows </body>, and nests what follows an open <font>.
_MISPARSED_TAGS = re.compile(r"</(?:body|html)\s*>|</?font(?:\s[^<>]*)?>", re.IGNORECASE)
_AS_BROWSERS_READ = {"iso8859-1": "cp1252", "gb2312": "gb18030", "shift_jis": "cp932"}


def read_html(blocks: Iterator[bytes], name: str = "", encoding: str | None = None) -> Converted:
    """Returns the page as Markdown. `encoding` is for a page that declares no legacy charset."""
    first = next(blocks, b"")
    source = read_text(chain([first], blocks), name, _declared_encoding(first) or encoding)
    is_confluence = confluence.is_confluence(source)
    page = parse_html(confluence.without_xml(source) if is_confluence else source)
    title = page.findtext("head/title") or ""  # a last resort: it tends to carry the site's name
    warnings = confluence.write_macros(page) if is_confluence else []
    warnings += apply_style_sheets(page) + write_equations(page)
    has_linked_sheet = any("stylesheet" in each.get("rel", "") for each in page.iter("link"))
    drop_code(page)
    tag_aria_tables(page)
    write_controls(page)
    write_icons(page)
    unfold(page)
    warnings += drop_unseen(page)
    close_headings(page)
    main = main_content(page)
    warnings += doubtful_text(main, has_linked_sheet)
    read = converted(main, title)
    if main.find(".//h1") is not None or read.text.startswith("#"):
        read = replace(read, title="")
    return replace(read, warnings=(*warnings, *read.warnings))


def converted(element: html.HtmlElement, title: str) -> Converted:
    """Writes all of the element as Markdown, with its tables' headers and any warnings."""
    writer = MarkdownWriter()
    text = "\n\n".join(writer.blocks(element))
    return Converted(title, text, frozenset(writer.table_headers), tuple(writer.warnings.values()))


def parse_html(source: str) -> html.HtmlElement:
    parser = html.HTMLParser(
        encoding="utf-8", remove_comments=True, remove_pis=True, no_network=True, huge_tree=True
    )
    page = etree.fromstring(_MISPARSED_TAGS.sub("", source).encode(), parser)
    if page is None:
        return html.Element("html")
    depth = 0
    for event, _ in etree.iterwalk(page, events=("start", "end")):
        depth += 1 if event == "start" else -1
        if depth > limits.NESTING:
            raise limits.too_deep("HTML")
    for error in parser.error_log.filter_from_fatals():  # libxml2 returns what it had by then
        raise FormatError(f"line {error.line}: its HTML can't be parsed ({error.message.strip()})")
    return page


def _declared_encoding(start: bytes) -> str | None:
    """Returns a declared legacy charset. A declared UTF may be stale, so the bytes decide that."""
    if match := _CHARSET.search(start[:4096]):
        with suppress(LookupError):
            b" ".decode(name := codecs.lookup(match[1].decode()).name, "ignore")
            if not name.startswith(("utf", "ascii")):
                return _AS_BROWSERS_READ.get(name, name)
    return None
