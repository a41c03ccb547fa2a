"""Finds the blocks of Markdown, and its sections, each titled by the headings above it."""

import re
from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Literal

from markdown_it import MarkdownIt
from markdown_it.rules_block import StateBlock, fence

GAP = "\0"
"""Marks a removal, until the spaces around it are closed up."""
LONGEST_TITLE = 500
"""Each passage repeats its title, so a heading of more characters counts as text."""
TABLE_RULE = re.compile(r"[ |:]*+-[ |:-]*+")
IN_PARAGRAPH = r"(?:(?!\n[ \t]*\n)[\s\S]){0,2000}?"
"""Matches text up to a blank line. The bound keeps the time for unclosed markup linear."""
CODE_SPAN = rf"(?<!`)(?P<ticks>`++){IN_PARAGRAPH}(?<!`)(?P=ticks)(?!`)"
_FENCE = re.compile(r"\s*(`{3,}|~{3,})([^`]*)$")
_HEADING = re.compile(r" {0,3}(#{1,6})\s+(\S.*)")
_UNDERLINE = re.compile(r"(={3,}|-{3,})[ \t]*$")
# After a list item, a definition, a note or a tab, indented lines are prose.
_NESTING = re.compile(r"[ :]|[-*+] |\d+[.)] |!!!|\?\?\?|===|\[\^")
_NOTE = re.compile(r"[:<]|!!!|\?\?\?|===|\[\^")
_PREFORMATTED = re.compile(r"^[ \t]*<pre\b(?:(?!<pre\b).)*?</pre>", re.DOTALL | re.MULTILINE)

BlockKind = Literal["prose", "row", "code", "preformatted", "definition"]


@dataclass(frozen=True)
class Block:
    """Holds whole lines, which no inline markup reaches into or out of."""

    kind: BlockKind
    text: str
    label: str = ""
    """Names the link that a definition defines."""


@dataclass(frozen=True)
class MarkdownSection:
    headings: tuple[str, ...]
    text: str


class Parser(MarkdownIt):
    def validateLink(self, url: str) -> bool:
        """Accepts any scheme, since no link is ever rendered."""
        return True


def line_offsets(lines: list[str]) -> list[int]:
    """Returns where each line starts in the text, and where a next one would."""
    return [0, *accumulate(len(line) + 1 for line in lines)]


def _outdented_fence(state: StateBlock, start: int, end: int, silent: bool) -> bool:
    """Parses a fenced block in a list, whose code or closing fence people often fail to indent.

    CommonMark would take that closing fence for an opening one, and the rest of the page for code.
    """
    if not fence(state, start, end, True):
        return False
    indent, line = state.blkIndent, state.bMarks[start]
    before = state.src[line : line + state.tShift[start]]
    if marker := before.lstrip():  # a block that starts an item ends with it
        filled = (n for n in range(start + 1, end) if not state.isEmpty(n))
        outside = (n for n in filled if state.sCount[n] <= len(before) - len(marker))
        if (after := next(outside, None)) is not None:
            is_fence = _FENCE.match(state.src[state.bMarks[after] : state.eMarks[after]])
            end = after + 1 if is_fence else after
    state.blkIndent = 0
    fence(state, start, end, silent)
    state.blkIndent = indent
    return True


def _one_line_paragraph(state: StateBlock, start: int, end: int, silent: bool) -> bool:
    """Ends a paragraph at once, so that it can't swallow an indented fence on the next line."""
    state.line = start + 1
    return True


def _code_in_list(state: StateBlock, start: int, end: int, silent: bool) -> bool:
    """Parses indented code in a list's item. Under a note or a tab, such lines are prose."""
    notes, margin = state.env.setdefault("notes", {}), state.blkIndent
    line = state.src[state.bMarks[start] + state.tShift[start] : state.eMarks[start]]
    if state.sCount[start] < margin + 4:
        notes[margin] = bool(_NOTE.match(line))
        return False
    if not margin or notes.get(margin) or not state.isEmpty(start - 1):
        return False
    after = (n for n in range(start, end) if not state.isEmpty(n) and state.sCount[n] < margin + 4)
    state.line = next(after, end)
    state.push("code_block", "code", 0).map = [start, state.line]
    return True


def _block_parser() -> MarkdownIt:
    """Returns a parser that finds fences under MkDocs's notes and inside <details> too."""
    parser = Parser("commonmark", {"maxNesting": 100, "inline_definitions": True})
    parser.disable(["code", "html_block", "normalize", "lheading", "inline"])
    parser.block.ruler.at("fence", _outdented_fence, {"alt": ["blockquote", "list", "reference"]})
    parser.block.ruler.at("paragraph", _one_line_paragraph)
    return parser


_FENCES, _BLOCKS = _block_parser().disable("reference"), _block_parser()
_BLOCKS.block.ruler.before("fence", "code_in_list", _code_in_list)


def blocks(lines: list[str]) -> Iterator[Block]:
    """Yields every line, in paragraphs, items, headings, rows, code and links' definitions."""
    text, offsets = "\n".join(lines), line_offsets(lines)
    kinds: list[BlockKind] = ["row" if is_row else "prose" for is_row in table_lines(lines)]
    starts = {0, len(lines)} | {n for n, line in enumerate(lines) if not line.strip("> \t")}
    labels = {}

    def mark(kind: BlockKind, first: int, end: int) -> None:
        kinds[first:end] = [kind] * (end - first)
        starts.update((first, end))

    for token in _BLOCKS.parse(text):
        first, end = token.map or (0, 0)
        if token.type in ("fence", "code_block"):
            mark("code", first, end)
        elif token.type == "definition" and re.match(r"\s*\[[^^]", lines[first]):  # no footnote
            mark("definition", first, end)
            labels[first] = token.meta["id"]
        elif token.type in ("heading_open", "list_item_open"):
            starts.update((first, end))
    for match in _PREFORMATTED.finditer(text):
        first, end = (bisect_right(offsets, at) for at in match.span())
        if kinds[first - 1] != "code":
            mark("preformatted", first - 1, end)
    for number, is_code in enumerate(indented_code_lines(lines)):
        if is_code and kinds[number] != "preformatted":
            mark("code", number, number + 1)
        elif kinds[number] == "row":
            mark("row", number, number + 1)
    for first, end in pairwise(sorted(starts)):
        label = labels[first] if kinds[first] == "definition" and first in labels else ""
        yield Block(kinds[first], "\n".join(lines[first:end]), label)


def fences(lines: list[str], in_quotes: bool = False) -> list[int | None]:
    """Gives, for each line of a fenced block, fences included, the number of its first line.

    Blocks in a quote count only with `in_quotes`, since a piece of one can't be fenced again.
    """
    firsts: list[int | None] = [None] * len(lines)
    text, quotes = "\n".join(lines), 0
    for token in _FENCES.parse(text) if "```" in text or "~~~" in text else ():
        if token.tag == "blockquote":
            quotes += token.nesting
        elif token.type == "fence" and token.map and (in_quotes or not quotes):
            first, end = token.map
            firsts[first:end] = [first] * (end - first)
    return firsts


def lists_and_items(lines: list[str]) -> Iterator[tuple[bool, int, int]]:
    """Yields for each list and item whether it is a list, its first line, and the line after it."""
    for token in _FENCES.parse("\n".join(lines)):
        if token.tag in ("ul", "ol", "li") and token.map:
            yield token.tag != "li", token.map[0], token.map[1]


def code_lines(lines: list[str], in_quotes: bool = False) -> list[bool]:
    """Marks the lines of fenced blocks."""
    return [first is not None for first in fences(lines, in_quotes)]


def indented_code_lines(lines: list[str]) -> list[bool]:
    """Marks indented code. CommonMark's rule would take the prose of MkDocs's notes for it."""
    marks = [False] * len(lines)
    in_code = nests = False
    for number, line in enumerate(lines):
        if not line.strip():
            continue
        if line.startswith(("    ", "\t")):
            in_code = in_code or not (nests or lines[number - 1].strip())
        else:
            continues = nests and bool(lines[number - 1].strip()) and escaped(line) == line
            in_code, nests = False, continues or bool(_NESTING.match(line))
        marks[number] = in_code
    return marks


def table_lines(lines: list[str]) -> list[bool]:
    """Marks the rows of tables: those that start with a bar, or that follow a header's rule."""
    marks, in_table = [], False
    for line, following in pairwise([*lines, ""]):
        is_header = "|" in following and bool(TABLE_RULE.fullmatch(following))
        in_table = bool(line.strip()) and (in_table or is_header)
        marks.append(in_table or line.lstrip().startswith("|"))
    return marks


def escaped(line: str) -> str:
    """Escapes a line of plain text that would parse as a heading, a fence or front matter."""
    is_markup = _HEADING.match(line) or _FENCE.match(line) or _UNDERLINE.match(line)
    return f"\\{line}" if is_markup else line


def without_heading_escapes(passage: str) -> str:
    """Undoes `escaped` once a text is cut. Fences stay escaped, since answers look for code."""
    if "\\" not in passage:
        return passage
    lines = passage.split("\n")
    for number, (line, is_code) in enumerate(zip(lines, code_lines(lines), strict=True)):
        is_markup = _HEADING.match(line, 1) or _UNDERLINE.match(line, 1)
        if line.startswith("\\") and is_markup and not is_code:
            lines[number] = line[1:]
    return "\n".join(lines)


def closed_up(text: str) -> str:
    """Removes the gaps, and the lines and trailing spaces that only they account for."""
    lines: list[str] = []
    follows_gap = False
    for line in text.split("\n"):
        rest = re.sub(f"(?<![^ ]){GAP}+ |{GAP}+", "", line).rstrip()
        is_surplus = not rest and (GAP in line or (follows_gap and lines[-1:] == [""]))
        follows_gap = is_surplus
        if not is_surplus:
            lines.append(rest)
    return "\n".join(lines).strip()


def without_first_heading(text: str) -> str:
    """Drops the heading that the text starts with."""
    lines = text.split("\n")
    return "\n".join(lines[1 if _HEADING.match(lines[0]) else 2 :]).strip()


def sections(text: str) -> list[MarkdownSection]:
    """Returns the sections in order, including those with a heading and no text."""
    lines = text.split("\n")
    found: list[MarkdownSection] = []
    path: dict[int, str] = {}
    body: list[str] = []
    for line, is_code in zip(lines, code_lines(lines), strict=True):
        alone = body and body[-1].strip() and (len(body) == 1 or not body[-2].strip())
        alone = alone and len(body[-1]) <= LONGEST_TITLE
        if not is_code and len(line) <= LONGEST_TITLE and (match := _HEADING.match(line)):
            level, heading = len(match[1]), re.sub(r" #+$", "", " ".join(match[2].split()))
        elif not is_code and alone and _UNDERLINE.match(line):
            level, heading = 1 if line[0] == "=" else 2, body.pop().strip()
        else:
            body.append(line)
            continue
        found.append(MarkdownSection(tuple(path.values()), "\n".join(body).strip()))
        path = {depth: name for depth, name in path.items() if depth < level} | {level: heading}
        body = []
    found.append(MarkdownSection(tuple(path.values()), "\n".join(body).strip()))
    return [section for section in found if section.headings or section.text]
