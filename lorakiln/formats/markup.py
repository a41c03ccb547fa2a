"""Removes from Markdown what a reader of the rendered page doesn't see. Code stays as it is.

These are patterns and not a parser, because all other text must stay character for character.
Each pattern is bounded, so that unclosed markup takes linear time.
"""

import re
from bisect import bisect_right
from collections.abc import Callable
from html import unescape

from lorakiln.formats.html.reader import read_html
from lorakiln.formats.markdown import (
    CODE_SPAN,
    IN_PARAGRAPH,
    code_lines,
    indented_code_lines,
    line_offsets,
)

_GAP = "\0"  # marks a removal, until the spaces around it are closed up
_LITERAL = rf"(?P<literal>\\.|{CODE_SPAN})"
_LABEL = r"\[(?P<label>(?:[^\[\]]|\[[^\[\]]*+\])*+)\]"
_TITLE = r"""(?:\s+(?:"[^"\n]*+"|'[^'\n]*+'))?"""
_TARGET = rf"\(\s*+(?:<[^<>\n]*+>|(?:[^\s()]|\([^\s()]*+\))*+){_TITLE}\s*+\)"
_DEFINITION = rf"^ *+\[(?P<defined>[^\[\]^\n]++)\]: *+\n? *+\S++{_TITLE}$"
_DATA = r"data:[\w/+.-]*+(?:;[\w=-]++)*+,"
_STYLED_AWAY = r"""\shidden(?:=|>|\s[\w-]+=)|display:\s*none|visibility:\s*hidden|line-through"""
_FORMATTING = (
    "a|abbr|b|big|br|center|code|dd|details|div|dl|dt|em|figcaption|figure|font|i|img|ins|kbd|"
    "mark|p|picture|small|source|span|strong|sub|summary|sup|tt|u"
)


def _pattern(*alternatives: str) -> re.Pattern[str]:
    return re.compile("|".join((_LITERAL, *alternatives)), re.DOTALL | re.MULTILINE | re.IGNORECASE)


_UNSEEN = _pattern(
    r"^[ \t]*<!--(?:(?!^[ \t]*<!--).)*?-->",
    rf"<!--{IN_PARAGRAPH}-->",
    r"^\[(?://|comment)\]: *(?:#|<>) [^\n]*",
    rf"(?<![~/])~~(?![\s~]){IN_PARAGRAPH}(?<![\s~])~~(?!~)",
    r"^<(?P<block>del|script|style)(?:\s[^<>]*+)?>(?:(?!<(?P=block)\b).)*?</(?P=block)>",
    rf"<(?P<tag>del|s|strike)(?:\s[^<>]*+)?>{IN_PARAGRAPH}</(?P=tag)>",
    rf"<(?P<box>span|div|p)(?=[^<>]*?(?:{_STYLED_AWAY}))(?:(?!<(?P=box)\b).)*?</(?P=box)>",
    rf"!?{_LABEL}\(\s*+<?{_DATA}[^)\[]*+\)",
    rf"^\[[^\[\]\n]++\]: *<?{_DATA}[^\n]*",
    rf"{_DATA}[\w+/=%]{{100,}}+",
)
_TABLE = _pattern(r"^[ \t]*<table\b(?:(?!<table\b).)*?</table>")
_LINKS = _pattern(
    _DEFINITION,
    rf"!?{_LABEL}(?:(?P<target>{_TARGET})|\[(?P<reference>[^\[\]]*+)\])?"
    r"(?:\{ ?(?:[:.#]|\w+=)[^{}\n]*+\})?",
    r" ?\{:? ?#[\w:.-]++(?: [^{}\n]*+)?\}(?=[ #]*$)",
    rf"""<(?P<closes>/?)(?P<tag>{_FORMATTING})(?:\s++[\w-]++=[^<>]*+|\s++open)?\s*/?>""",
)
_ALT = re.compile(r"""\salt=(["'])(.*?)\1""", re.DOTALL)


def without_unseen(text: str) -> str:
    """Removes comments, struck and hidden text, scripts, and pictures given as data URIs."""
    return _substitute(_UNSEEN, lambda match: match["label"] or "", text)


def without_links(text: str) -> str:
    """Leaves the text of links and pictures, and removes anchors and HTML's formatting tags."""
    defined = {m["defined"].lower() for m in re.finditer(_DEFINITION, text, re.MULTILINE)}
    closed = {tag.lower() for tag in re.findall(r"</(\w+)>", text)} | {"br", "img"}

    def plain(match: re.Match[str], nested: bool = False) -> str:
        if match["literal"]:
            return match[0]
        if (label := match["label"]) is not None:
            if not (match["target"] or (match["reference"] or label).lower() in defined):
                return match[0]
            return label if nested else _LINKS.sub(lambda inner: plain(inner, True), label)
        if tag := (match["tag"] or "").lower():
            is_placeholder = tag not in closed and "=" not in match[0]  # as in `cp <source> .`
            return match[0] if is_placeholder else _tag_text(tag, match)
        return ""

    return _substitute(_LINKS, plain, text)


def with_plain_tables(text: str) -> tuple[str, frozenset[str]]:
    """Returns the text with its HTML tables as rows, and their header rows."""
    headers: set[str] = set()

    def rows(match: re.Match[str]) -> str:
        table = read_html(iter([f"<main>{match[0]}</main>".encode()]))
        headers.update(table.table_headers)
        return f"\n{table.text}\n"

    return _substitute(_TABLE, rows, text), frozenset(headers)


def _tag_text(tag: str, match: re.Match[str]) -> str:
    if tag == "img":
        return unescape(alt[2]) if (alt := _ALT.search(match[0])) else ""
    if tag == "sup":
        return "" if match["closes"] else "^"
    return " " if tag in ("br", "dd", "div", "dt", "p", "summary") else ""


def _substitute(pattern: re.Pattern[str], new: Callable[[re.Match[str]], str], text: str) -> str:
    """Replaces the matches that begin outside code. Text with none is returned as it is."""
    lines = text.split("\n")
    offsets = line_offsets(lines)
    code = code_lines(lines, in_quotes=True), indented_code_lines(lines)
    pieces, kept, position = [], 0, 0
    while position < len(text) and (match := pattern.search(text, position)):
        number = bisect_right(offsets, match.start()) - 1
        position = match.end()
        if any(marks[number] for marks in code):
            position = offsets[number + 1]
        elif not match["literal"] and (replacement := new(match)) != match[0]:
            pieces += [text[kept : match.start()], replacement or _GAP]
            kept = position
    return _closed_up("".join([*pieces, text[kept:]])) if pieces else text


def _closed_up(text: str) -> str:
    """Removes the gaps, and the lines and trailing spaces that only they account for."""
    lines: list[str] = []
    follows_gap = False
    for line in text.split("\n"):
        rest = re.sub(f"(?<![^ ]){_GAP}+ |{_GAP}+", "", line).rstrip()
        is_surplus = not rest and (_GAP in line or (follows_gap and lines[-1:] == [""]))
        follows_gap = is_surplus
        if not is_surplus:
            lines.append(rest)
    return "\n".join(lines).strip()
