"""Splits Markdown into sections, each titled by the headings above it."""

import re
from dataclasses import dataclass
from itertools import accumulate, pairwise

from markdown_it import MarkdownIt
from markdown_it.rules_block import StateBlock, fence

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


@dataclass(frozen=True)
class MarkdownSection:
    headings: tuple[str, ...]
    text: str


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


# Without indented code and HTML, fences are found under MkDocs's notes and inside <details> too.
# The other rules that are off only cost time.
_PARSER = MarkdownIt("commonmark", {"maxNesting": 100}).disable(
    ["code", "html_block", "normalize", "reference", "lheading", "inline"]
)
_PARSER.block.ruler.at("fence", _outdented_fence, {"alt": ["blockquote", "list"]})
_PARSER.block.ruler.at("paragraph", _one_line_paragraph)


def fences(lines: list[str], in_quotes: bool = False) -> list[int | None]:
    """Gives, for each line of a fenced block, fences included, the number of its first line.

    Blocks in a quote count only with `in_quotes`, since a piece of one can't be fenced again.
    """
    firsts: list[int | None] = [None] * len(lines)
    text, quotes = "\n".join(lines), 0
    for token in _PARSER.parse(text) if "```" in text or "~~~" in text else ():
        if token.tag == "blockquote":
            quotes += token.nesting
        elif token.type == "fence" and token.map and (in_quotes or not quotes):
            first, end = token.map
            firsts[first:end] = [first] * (end - first)
    return firsts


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
            in_code, nests = False, bool(_NESTING.match(line))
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
