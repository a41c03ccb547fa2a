"""A web page's title and main text. Only the bytes given are read: nothing is ever fetched."""

import codecs
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain

from lxml import etree, html

from lorakiln.corpus import limits
from lorakiln.corpus.decoding import whole_text
from lorakiln.corpus.html_main import main_part
from lorakiln.corpus.html_markdown import to_markdown

_CHARSET = re.compile(rb"<(?:meta|\?xml)\s[^<>]*?(?:charset|encoding)\s*=[\s\"']*([\w-]+)", re.I)
_MISREAD = re.compile(r"</(?:body|html)\s*>|</?font(?:\s[^<>]*)?>", re.IGNORECASE)
"""Unlike browsers, libxml2 drops what follows </body>, and nests what follows an open <font>."""
_AS_BROWSERS_READ = {"iso8859-1": "cp1252", "gb2312": "gb18030", "shift_jis": "cp932"}


def read_html(blocks: Iterator[bytes]) -> tuple[str, str]:
    """The text is Markdown. The page's <title> serves only where no heading comes first, since it
    tends to carry the site's name.
    """
    first = next(blocks, b"")
    page = parsed(whole_text(chain([first], blocks), _declared_encoding(first)))
    title = page.findtext("head/title") or ""
    main = main_part(page)
    text = to_markdown(main)
    return "" if main.find(".//h1") is not None or text.startswith("#") else title, text


def parsed(source: str) -> html.HtmlElement:
    parser = html.HTMLParser(
        encoding="utf-8", remove_comments=True, remove_pis=True, no_network=True, huge_tree=True
    )
    page = etree.fromstring(_MISREAD.sub("", source).encode(), parser)
    if page is None:
        return html.Element("html")
    depth = 0
    for event, _ in etree.iterwalk(page, events=("start", "end")):
        depth += 1 if event == "start" else -1
        if depth > limits.NESTING:
            raise limits.too_deep("HTML")
    for error in parser.error_log.filter_from_fatals():  # libxml2 returns what it had by then
        raise ValueError(f"line {error.line}: its HTML can't be parsed ({error.message.strip()})")
    return page


def _declared_encoding(start: bytes) -> str | None:
    """A page that was saved again may still declare the Unicode that it no longer is."""
    if match := _CHARSET.search(start[:4096]):
        with suppress(LookupError):
            b" ".decode(name := codecs.lookup(match[1].decode()).name, "ignore")
            if not name.startswith(("utf", "ascii")):
                return _AS_BROWSERS_READ.get(name, name)
    return None
