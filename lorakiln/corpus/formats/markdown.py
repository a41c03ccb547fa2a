"""Splits Markdown into sections, each titled by the headings above it."""

import re
from dataclasses import dataclass
from typing import Any

import yaml

_FRONT_MATTER = re.compile(r"\A---[ \t]*\n(.*?)\n(?:---|\.\.\.)[ \t]*(?:\n|\Z)", re.DOTALL)
_FENCE = re.compile(r"\s*(`{3,}|~{3,})([^`]*)$")
_HEADING = re.compile(r" {0,3}(#{1,6})\s+(\S.*)")
_UNDERLINE = re.compile(r"(={3,}|-{3,})[ \t]*$")
_TABLE_RULE = re.compile(r"[ |:]*-[ |:-]*")
# After a list item, a definition, a note or a tab, indented lines are prose.
_NESTING = re.compile(r"[ :]|[-*+] |\d+[.)] |!!!|\?\?\?|===|\[\^")


@dataclass(frozen=True)
class MarkdownSection:
    headings: tuple[str, ...]
    text: str


def front_matter(text: str) -> tuple[dict[Any, Any], str]:
    """Returns the front matter's fields, and the text after it."""
    match = _FRONT_MATTER.match(text)
    try:
        fields = yaml.load(match[1], yaml.BaseLoader) if match else None
    except (yaml.YAMLError, RecursionError):
        fields = None
    if not match or not isinstance(fields, dict):  # a pair of rules around ordinary text
        return {}, text
    return fields, text[match.end() :].strip()


def without_front_matter(text: str) -> tuple[str, str]:
    """Returns the front matter's title, if any, and the text after it."""
    fields, rest = front_matter(text)
    title = fields.get("title")
    return " ".join(title.split()) if isinstance(title, str) else "", rest


def code_lines(lines: list[str]) -> list[bool]:
    """Marks the lines that belong to a fenced block, fences included."""
    inside, opening = [], ""
    for line in lines:
        fence = _FENCE.match(line)
        inside.append(bool(opening or fence))
        if fence and not opening:
            opening = fence[1]
        elif fence and fence[1].startswith(opening) and not fence[2].strip():
            opening = ""
    return inside


def verbatim_lines(lines: list[str]) -> list[bool]:
    """Marks the lines that are code or table rows, in any of the ways to write them."""
    verbatim = code_lines(lines)
    in_table = in_code = nests = False
    for number, line in enumerate(lines):
        if not line.strip():
            in_table = False
            continue
        following = lines[number + 1] if number + 1 < len(lines) else ""
        in_table = in_table or ("|" in following and bool(_TABLE_RULE.fullmatch(following)))
        if line.startswith(("    ", "\t")):
            in_code = in_code or not (nests or lines[number - 1].strip())
        else:
            in_code, nests = False, bool(_NESTING.match(line))
        verbatim[number] |= in_table or in_code or line.lstrip().startswith("|")
    return verbatim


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
        if not is_code and (match := _HEADING.match(line)):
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
