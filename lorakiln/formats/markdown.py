"""Splits Markdown into sections, each titled by the headings above it."""

import re
from dataclasses import dataclass
from itertools import accumulate, groupby, pairwise

LONGEST_TITLE = 500
"""Each passage repeats its title, so a heading of more characters counts as text."""
TABLE_RULE = re.compile(r"[ |:]*+-[ |:-]*+")
IN_PARAGRAPH = r"(?:(?!\n[ \t]*\n)[\s\S]){0,2000}?"
"""Matches text up to a blank line. The bound keeps the time for unclosed markup linear."""
CODE_SPAN = rf"(?<!`)(?P<ticks>`++){IN_PARAGRAPH}(?<!`)(?P=ticks)(?!`)"
_FENCE = re.compile(r"\s*(`{3,}|~{3,})([^`]*)$")
_ITEM = re.compile(r"\A\s*(?:(?:[-*+]|\d+[.)]) +)++")
_QUOTE = re.compile(r"\A(?:\s*>)++")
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


def fences(lines: list[str]) -> list[int | None]:
    """Gives, for each line of a fenced block, fences included, the number of its first line."""
    firsts: list[int | None] = []
    first, opening, in_item = None, "", False
    for number, line in enumerate(lines):
        if in_item and line[:1].strip() and not _FENCE.match(line):  # it ends with its item
            first, in_item = None, False
        fence = _FENCE.match(_ITEM.sub("", line) if first is None else line)
        if fence and first is None:
            first, opening, in_item, fence = number, fence[1], bool(_ITEM.match(line)), None
        firsts.append(first)
        if fence and fence[1].startswith(opening) and not fence[2].strip():
            first = None
    return firsts


def code_lines(lines: list[str]) -> list[bool]:
    return [first is not None for first in fences(lines)]


def quoted_code_lines(lines: list[str]) -> list[bool]:
    """Marks the fenced code in block quotes."""
    return [
        is_quoted and is_code
        for is_quoted, run in groupby(lines, lambda line: bool(_QUOTE.match(line)))
        for is_code in code_lines([_QUOTE.sub("", line) for line in run])
    ]


def indented_code_lines(lines: list[str]) -> list[bool]:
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
    marks, in_table = [], False
    for line, following in pairwise([*lines, ""]):
        is_header = "|" in following and bool(TABLE_RULE.fullmatch(following))
        in_table = bool(line.strip()) and (in_table or is_header)
        marks.append(in_table or line.lstrip().startswith("|"))
    return marks


def verbatim_lines(lines: list[str]) -> list[bool]:
    """Marks the lines that are code or table rows, in any of the ways to write them."""
    marks = (code_lines(lines), indented_code_lines(lines), table_lines(lines))
    return list(map(any, zip(*marks, strict=True)))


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
