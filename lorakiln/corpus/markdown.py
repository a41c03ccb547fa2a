"""Splits Markdown into sections, each titled by the headings above it."""

import re
from dataclasses import dataclass

import yaml

_FRONT_MATTER = re.compile(r"\A---[ \t]*\n(.*?)\n(?:---|\.\.\.)[ \t]*(?:\n|\Z)", re.DOTALL)
_FENCE = re.compile(r"\s*(`{3,}|~{3,})([^`]*)$")
_HEADING = re.compile(r" {0,3}(#{1,6})\s+(\S.*)")
_UNDERLINE = re.compile(r"(={3,}|-{3,})[ \t]*$")


@dataclass(frozen=True)
class Section:
    headings: tuple[str, ...]
    text: str


def without_front_matter(text: str) -> tuple[str, str]:
    """The title that the front matter gives, if any, and the text after it."""
    match = _FRONT_MATTER.match(text)
    try:
        fields = yaml.load(match[1], yaml.BaseLoader) if match else None
    except (yaml.YAMLError, RecursionError):
        fields = None
    if not match or not isinstance(fields, dict):  # a pair of rules around ordinary text
        return "", text
    title = fields.get("title")
    return " ".join(title.split()) if isinstance(title, str) else "", text[match.end() :].strip()


def code_lines(lines: list[str]) -> list[bool]:
    """For each line, whether it belongs to a fenced block, fences included."""
    inside, opening = [], ""
    for line in lines:
        fence = _FENCE.match(line)
        inside.append(bool(opening or fence))
        if fence and not opening:
            opening = fence[1]
        elif fence and fence[1].startswith(opening) and not fence[2].strip():
            opening = ""
    return inside


def sections(text: str) -> list[Section]:
    """Every section in order, also those that have a heading and no text."""
    lines = text.split("\n")
    found: list[Section] = []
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
        found.append(Section(tuple(path.values()), "\n".join(body).strip()))
        path = {depth: name for depth, name in path.items() if depth < level} | {level: heading}
        body = []
    found.append(Section(tuple(path.values()), "\n".join(body).strip()))
    return [section for section in found if section.headings or section.text]
