"""Removes hidden and struck text from Markdown, and turns its HTML tables into rows.

A Markdown parser passes HTML through, so these are patterns. Each is bounded, so that unclosed
markup takes linear time.
"""

import re
from bisect import bisect_right
from collections.abc import Callable

from lorakiln.formats.converted import Converted
from lorakiln.formats.html.reader import read_html
from lorakiln.formats.markdown import (
    CODE_SPAN,
    GAP,
    IN_PARAGRAPH,
    closed_up,
    code_lines,
    indented_code_lines,
    line_offsets,
)

_LITERAL = rf"(?P<literal>\\.|{CODE_SPAN})"
_LABEL = r"\[(?P<label>(?:[^\[\]]|\[[^\[\]]*+\])*+)\]"
_DATA = r"data:[\w/+.-]*+(?:;[\w=-]++)*+,"
_STYLED_AWAY = r"""\shidden(?:=|>|\s[\w-]+=)|display:\s*none|visibility:\s*hidden|line-through"""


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
    r"<(?P<anchor>a|span)\s++(?:name|id)=[^<>]*+(?:(?<=/)>|></(?P=anchor)>)",
    rf"!?{_LABEL}\(\s*+<?{_DATA}[^)\[]*+\)",
    rf"^\[[^\[\]\n]++\]: *<?{_DATA}[^\n]*",
    rf"{_DATA}[\w+/=%]{{100,}}+",
)
_TABLE = _pattern(r"^[ \t]*<table\b(?:(?!<table\b).)*?</table>")


def without_unseen(text: str) -> str:
    """Removes comments, struck and hidden text, empty anchors, scripts, and embedded pictures."""
    return _substitute(_UNSEEN, lambda match: match["label"] or "", text)


def with_plain_tables(text: str) -> tuple[str, list[Converted]]:
    """Returns the text with its HTML tables as rows, and those tables."""
    tables: list[Converted] = []

    def rows(match: re.Match[str]) -> str:
        tables.append(read_html(iter([f"<main>{match[0]}</main>".encode()])))
        return f"\n{tables[-1].text}\n"

    return _substitute(_TABLE, rows, text), tables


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
            pieces += [text[kept : match.start()], replacement or GAP]
            kept = position
    return closed_up("".join([*pieces, text[kept:]])) if pieces else text
