"""Reads the inline markup of Markdown with markdown-it, and writes it back as the page shows it.

Emphasis, code spans, formulas and line breaks stay character for character, so that a file
without escapes, entities or links gives the passages that are stored.
"""

import re
from collections.abc import Container, Iterator, Sequence
from html import unescape

from markdown_it import rules_inline
from markdown_it.parser_inline import RuleFuncInlineType
from markdown_it.rules_inline import StateInline
from markdown_it.token import Token

from lorakiln.formats.markdown import GAP, Block, Parser, blocks, closed_up, escaped

_FORMATTING = (
    "a|abbr|b|big|br|center|code|dd|details|div|dl|dt|em|figcaption|figure|font|i|img|ins|kbd|"
    "mark|p|picture|small|source|span|strong|sub|summary|sup|tt|u"
)
_TAG = re.compile(
    rf"<(?P<closes>/?)(?P<name>{_FORMATTING})(?:\s++[\w-]++=[^<>]*+|\s++open)?\s*/?>", re.IGNORECASE
)
_ALT = re.compile(r"""\salt=(["'])(.*?)\1""", re.DOTALL)
_LINK_ATTRIBUTES = re.compile(r"\{ ?(?:[:.#]|\w+=)[^{}\n]*+\}")
_HEADING_ID = re.compile(r"\{:? ?#[\w:.-]++(?: [^{}\n]*+)?\}(?=[ #]*$)", re.MULTILINE)
_FORMULA = re.compile(r"\$\$[^$]++\$\$|(?<!\w)\$(?!\s)[^$\n`]++(?<![\s\\])\$(?!\w)")
_BARE_BACKSLASH = re.compile(r"(?<!\\)(?:\\\\)*+\\[^\W_]")
_LONGEST_PATH = 260  # characters
_MARKUP = re.compile(r"[\\&<\[{]")
_INVISIBLE = ("\xad", "\u200b", "\ufeff")


def as_shown(text: str, keep_links: bool, decoded: Container[str]) -> str:
    """Resolves escapes and entities. Links and HTML's formatting leave their text, unless kept.

    The rows in `decoded` came from HTML, so what looks like an escape or an entity there is text.
    """
    if not _MARKUP.search(text):
        return text
    found = list(blocks(text.split("\n")))
    parser = _WITH_LINKS if keep_links else _WITHOUT_LINKS
    env = {
        "references": {block.label: {"href": "", "title": ""} for block in found if block.label},
        "closed": {tag.lower() for tag in re.findall(r"</(\w+)>", text)} | {"br", "img"},
    }

    def shown(block: Block) -> str:
        if block.kind == "definition" and not keep_links:
            return GAP
        if block.kind in ("code", "definition") or not _MARKUP.search(block.text):
            return block.text
        tokens = parser.inline.parse(block.text, parser, env, [])
        written = "".join(_written(tokens, block, block.text in decoded))
        # What the source had escaped must not become a heading or a fence.
        markup = {line.lstrip()[:1] for line in block.text.split("\n") if escaped(line) != line}
        lines = written.split("\n")
        return "\n".join(line if line.lstrip()[:1] in markup else escaped(line) for line in lines)

    return closed_up("\n".join(map(shown, found)))


def _written(tokens: Sequence[Token], block: Block, is_decoded: bool) -> Iterator[str]:
    for number, token in enumerate(tokens):
        if token.type == "image":
            yield "".join(_written(token.children or [], block, is_decoded)) or GAP
        elif token.type == "link_open" and tokens[number + 1].type == "link_close":
            yield GAP
        elif token.type == "hardbreak":
            yield "\\\n" if block.kind == "preformatted" else "\n"
        elif token.type == "text_special":
            yield token.markup if is_decoded else _character(token, block)
        else:
            yield token.content


def _character(token: Token, block: Block) -> str:
    if block.kind == "preformatted" and token.info == "escape":
        return token.markup
    if block.kind == "row" and token.content == "|":
        return "\\|"
    if token.content.isspace():
        return " "
    return GAP if token.content in _INVISIBLE else token.content


def _replace(state: StateInline, silent: bool, end: int, text: str) -> bool:
    """Writes `text` in place of the source up to `end`, unless that lies beyond a link's label."""
    if end > state.posMax:
        return False
    if not silent:
        state.push("text", "", 0).content = text
    state.pos = end
    return True


def _verbatim(rule: RuleFuncInlineType) -> RuleFuncInlineType:
    """Returns a rule that keeps the source of what `rule` matches."""

    def keep(state: StateInline, silent: bool) -> bool:
        start = state.pos
        return rule(state, True) and _replace(
            state, silent, state.pos, state.src[start : state.pos]
        )

    return keep


def _formula(state: StateInline, silent: bool) -> bool:
    """Keeps TeX, in which a backslash is no escape."""
    match = _FORMULA.match(state.src, state.pos)
    return match is not None and _replace(state, silent, match.end(), match[0])


def _meant_backslash(state: StateInline, silent: bool) -> bool:
    r"""Keeps a backslash that continues a command, or stands in a word such as `\\host\share`.

    Whoever left one backslash of a word bare didn't mean the others as escapes.
    """
    source, at = state.src, state.pos
    if source[at] != "\\":
        return False
    before = f"{source[max(0, at - _LONGEST_PATH) : at]}\\".split()[-1]
    word = before[:-1] + source[at : at + _LONGEST_PATH].split()[0]
    is_meant = word == "\\" or bool(_BARE_BACKSLASH.search(word))
    return is_meant and _replace(state, silent, at + 1, "\\")


def _attributes(state: StateInline, silent: bool) -> bool:
    """Drops the `{#id}` of a heading and the `{.class}` of a link, which site generators read."""
    if silent or state.src[state.pos] != "{":
        return False
    last = "" if state.pending or not state.tokens else state.tokens[-1].type
    pattern = _LINK_ATTRIBUTES if last in ("link_close", "image") else _HEADING_ID
    if not (match := pattern.match(state.src, state.pos)):
        return False
    state.pending = state.pending.removesuffix(" ")
    return _replace(state, silent, match.end(), GAP if pattern is _HEADING_ID else "")


def _formatting(state: StateInline, silent: bool) -> bool:
    """Drops a tag that only formats text. One that is never closed is a word: `cp <source> .`."""
    if not (match := _TAG.match(state.src, state.pos)):
        return False
    name = match["name"].lower()
    if name not in state.env["closed"] and "=" not in match[0]:
        return False
    text = " " if name in ("br", "dd", "div", "dt", "p", "summary") else ""
    if name == "img" and (alt := _ALT.search(match[0])):
        text = unescape(alt[2])
    elif name == "sup" and not match["closes"]:
        text = "^"
    return _replace(state, silent, match.end(), text or GAP)


def _inline_parser(keep_links: bool) -> Parser:
    parser = Parser("zero", {"html": True})
    parser.enable(["escape", "entity"])
    rules = parser.inline.ruler
    rules.before("escape", "meant_backslash", _meant_backslash)
    rules.push("formula", _formula)
    if not keep_links:
        parser.enable(["link", "image"])
        rules.push("attributes", _attributes)
        rules.push("formatting", _formatting)
    for rule in (rules_inline.backtick, rules_inline.autolink, rules_inline.html_inline):
        rules.push(f"verbatim_{rule.__name__}", _verbatim(rule))
    return parser


_WITH_LINKS, _WITHOUT_LINKS = _inline_parser(keep_links=True), _inline_parser(keep_links=False)
