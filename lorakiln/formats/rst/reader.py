"""Converts reStructuredText to Markdown, by way of docutils' HTML. No other file is opened."""

import re
from dataclasses import replace
from typing import Any

from docutils import nodes
from docutils.core import publish_doctree
from docutils.frontend import get_default_settings
from docutils.parsers.rst import Parser
from docutils.parsers.rst.states import Inliner
from docutils.readers.standalone import Reader
from docutils.transforms.writer_aux import Admonitions
from docutils.writers.html5_polyglot import HTMLTranslator, Writer

from lorakiln.formats import limits
from lorakiln.formats.converted import Converted
from lorakiln.formats.html.reader import converted, parse_html
from lorakiln.formats.office import some
from lorakiln.formats.rst.sphinx import LEFT_OUT, stand_ins

_SETTINGS = {
    "file_insertion_enabled": False,
    "raw_enabled": False,
    "warning_stream": False,
    "halt_level": 5,
    "traceback": True,
    "line_length_limit": limits.ROW,
    "doctitle_xform": False,
    "docinfo_xform": False,
    "syntax_highlight": "none",
    "math_output": "mathjax",
    "stylesheet_path": [],
    "initial_header_level": 1,
    "footnote_backlinks": False,
}
_STRUCK = {"strike", "strikethrough", "strike-through", "line-through", "del", "s", "hidden"}
_LIST_TYPES = {"loweralpha": "a", "upperalpha": "A", "lowerroman": "i", "upperroman": "I"}
_PIECE = re.compile(r"(?s).{1,5000}\Z|.{1,5000}\.\s|.{1,5000}\s|.{1,5000}")
_TERMS = {"term", "admonition-title", "label"}
_FILE_FIELDS = {"orphan", "tocdepth", "nosearch", "no-search", "nocomments"}
_LEAVES_TEXT = re.compile(r"Unknown target|Duplicate|Inline .* start-string|Anonymous hyperlink")


def read_rst(source: str) -> Converted:
    try:
        with stand_ins(source):
            settings = get_default_settings(Reader, Parser, Writer)
            vars(settings).update(_SETTINGS)
            document = publish_doctree(source, parser=Parser(inliner=_inliner()), settings=settings)
        warnings = _warnings(document)
        Admonitions(document).apply()
        document.walkabout(translator := _Translator(document))
    except RecursionError:
        raise limits.too_deep("reStructuredText") from None
    page = parse_html("".join(translator.body))
    _join_terms(page)
    read = converted(page, "")
    return replace(read, warnings=(*warnings, *read.warnings))


def _inliner() -> Any:
    """Parses a huge paragraph in pieces, since docutils searches all of it for each open mark."""
    inliner = Inliner()  # a subclass would lose the patterns, which it reads from its own class
    parse = inliner.parse

    def parse_pieces(text: str, *context: Any) -> tuple[list[Any], list[Any]]:
        parsed = [parse(piece, *context) for piece in _PIECE.findall(text)]
        return [n for found, _ in parsed for n in found], [m for _, said in parsed for m in said]

    inliner.parse = parse_pieces
    return inliner


def _join_terms(page: Any) -> None:
    """Makes one paragraph of a term and its description, so that no passage ends between them."""
    for term in reversed(list(page.iter("dt", "p", "span"))):
        if term.tag != "dt" and _TERMS.isdisjoint(term.classes):
            continue
        following = term.getnext()
        if following is not None and following.tag == "dd" and len(following):
            following = following[0]
        if following is not None and following.tag in ("p", "dt"):
            gap = term.makeelement("span" if term.tag == "span" else "br")
            gap.tail, following.text = f" {following.text or ''}", None
            term.tag, term.tail = "span", None
            following.insert(0, gap)
            following.insert(0, term)


def _warnings(document: Any) -> list[str]:
    left_out: dict[str, str] = {}
    doubtful: dict[str, str] = {}
    for message in [*document.parse_messages, *document.transform_messages]:
        text = " ".join(message[0].astext().split()) if message.children else ""
        where = f" (line {message['line']})" if message.get("line") else ""
        if text.startswith(LEFT_OUT):
            left_out.setdefault(text.removeprefix(LEFT_OUT).strip(), where)
        elif _is_doubtful(message) and not _LEAVES_TEXT.match(text):
            doubtful.setdefault(text[:100].rstrip("."), where)
    kinds = {
        "left out raw markup, and text from other files or from code": left_out,
        "kept as written what was not understood": doubtful,
    }
    return [f"{k}: {some([*map(''.join, found.items())])}" for k, found in kinds.items() if found]


def _is_doubtful(message: Any) -> bool:
    return message["level"] > 2 or ("directive" in message.astext() and message["level"] == 2)


class _Translator(HTMLTranslator):
    def dispatch_visit(self, node: Any) -> Any:
        if isinstance(node, nodes.Element) and _STRUCK.intersection(node["classes"]):
            raise nodes.SkipNode
        return super().dispatch_visit(node)

    def visit_system_message(self, node: Any) -> None:
        """Keeps the text that docutils refused, such as a table with a slipped border."""
        if _is_doubtful(node):
            for block in node.findall(nodes.literal_block):
                self.body.append(f"<pre>{self.encode(block.astext())}</pre>")
        raise nodes.SkipNode

    def visit_image(self, node: Any) -> None:
        """Keeps an icon's text. docutils would open the file, to measure or embed it."""
        if isinstance(node.parent, nodes.TextElement | nodes.entry):
            self.body.append(self.encode(node.get("alt", "")))
        raise nodes.SkipNode

    def visit_math(self, node: Any) -> None:
        self.body.append(self.encode(node.astext()))
        raise nodes.SkipNode

    def visit_field(self, node: Any) -> None:
        if node[0].astext() in _FILE_FIELDS:
            raise nodes.SkipNode

    def visit_enumerated_list(self, node: Any) -> None:
        kind = _LIST_TYPES.get(node["enumtype"], "1")
        self.body.append(f'<ol type="{kind}" start="{node.get("start", 1)}">')
