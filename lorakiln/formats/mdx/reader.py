"""Converts MDX to Markdown. Nothing is run, and front matter and code stay as they are."""

import re
from collections import Counter, deque
from dataclasses import dataclass, field, replace
from html import escape

from lorakiln.formats.converted import Converted
from lorakiln.formats.html.reader import converted, parse_html
from lorakiln.formats.markdown import CODE_SPAN, IN_PARAGRAPH
from lorakiln.formats.mdx import components
from lorakiln.formats.mdx.jsx import STRING, Script, Tag, literal
from lorakiln.formats.office import some

_FRONT_MATTER = re.compile(r"(---|\+\+\+)\n.*?\n\1(?:\n|\Z)", re.DOTALL)
_TOKEN = re.compile(
    r"(?P<fence>^[ >]*+(?:(?:[-*+]|\d+[.)]) +)?(?P<mark>`{3,}+|~{3,}+)[^`\n]*+\n"
    r"[\s\S]*?(?:^[ \t>]*+(?P=mark)[`~]*+$|\Z))"
    rf"|(?P<code>\\[^\n]|{CODE_SPAN}"
    rf"|\$\${IN_PARAGRAPH}\$\$)"
    r"|(?P<comment><!--(?:(?!<!--)[\s\S])*?-->|\{\s*+/\*(?:(?!\{/\*)[\s\S])*?\*/\s*+\})"
    r"""|(?P<module>^(?:import (?:["'{*]|(?:type )?[\w$]+(?:, *[{*]| +from +["']))"""
    r"|export (?:[{*]|default |(?:const|let|var|function|async|class) )))"
    r"|(?P<heading>#{1,6} [^\n<{]{0,300}+$)|(?P<tag><)|(?P<brace>\{)|(?P<newline>\n)",
    re.MULTILINE,
)
_CONSTANT = re.compile(rf"^export const (\w+) = ({STRING}|[\d.]+);?$", re.MULTILINE)
_FIELD = re.compile(r"""^(\w+) ?[:=] *["']?(.*?)["']?$""", re.MULTILINE)
_META_TITLE = re.compile(rf"export const meta(?:data)? = \{{[^{{}}]*?\btitle: *({STRING})")
_COMPUTED = re.compile(r"[A-Za-z_]\w*+(?:$|[.(\[]| [-+*/?&(A-Z])")
_INDENT = re.compile(r"[ \t]*")
_GAP = "\0"  # marks a removal, so that a line with nothing else can go


@dataclass
class _Element:
    tag: Tag
    start: int
    """Its text begins at this piece of the output."""
    indent: int
    """Its content is indented by this much, which in Markdown would make it code."""
    tab: str
    """It is the label of the tab that the element lies in."""
    items: int = 0
    labels: deque[str] = field(default_factory=deque)
    """These name the tabs that are yet to come in it."""


def read_mdx(source: str) -> Converted:
    source = "\n".join(line.rstrip() for line in source.strip().split("\n"))
    front = match[0] if (match := _FRONT_MATTER.match(source)) else ""
    return _Reader(front, source[len(front) :] + "\n\n").read()


class _Reader:
    def __init__(self, front: str, text: str) -> None:
        self._front, self._text, self._script = front, text, Script(text)
        self._values = {
            f"{prefix}.{name}": value
            for name, value in _FIELD.findall(front)
            for prefix in ("frontMatter", "frontmatter")
        }
        self._closed = set(re.findall(r"</([\w.-]*)", text))
        self._open: list[_Element] = []
        self._counts: Counter[str] = Counter()
        self._out: list[str] = []
        self._title = ""
        self._line, self._margin = 0, self._indent_at(0)  # where the line and its text begin
        self._headers: set[str] = set()
        self._unread: dict[str, None] = {}

    def read(self) -> Converted:
        position = 0
        while token := _TOKEN.search(self._text, position):
            self._prose(self._text[position : token.start()])
            position = self._token(token)
        lines = "".join(self._out).split("\n")
        kept = (_closed_up(line) for line in lines if line.strip(f" {_GAP}") or _GAP not in line)
        text = re.sub(r"\n{3,}", "\n\n", "\n".join(kept)).replace("\ud800", "\n").strip("\n")
        unread = f"ran no code, so what these show is missing: {some(list(self._unread))}"
        warnings = (unread,) if self._unread else ()
        text = f"{self._front}\n{text}" if self._front else text
        return Converted(self._title, text, frozenset(self._headers), warnings)

    def _prose(self, text: str) -> None:
        self._out.append(
            escape(text, False).replace("&amp;", "&") if self._counts["table"] else text
        )

    def _token(self, token: re.Match[str]) -> int:
        """Writes what the token stands for, and returns where to go on."""
        start, end = token.span()
        if token["newline"]:
            self._out.append("\n")
            self._line, self._margin = end, end + self._indent_at(end)
            if not (fence := _TOKEN.match(self._text, end)) or not fence["fence"]:
                return end + min(self._margin - end, self._indent)
        elif token["fence"]:
            margin = min(self._indent_at(start), self._indent)
            code = re.sub(rf"(?m)^[ \t]{{0,{margin}}}", "", token[0])
            self._prose(code.replace("\n", "\n" if self._counts["table"] else "\ud800"))
        elif token["heading"] and self._tab and start == self._margin:
            self._prose(f"{token[0]} ({self._tab})")  # its passages must say whose they are
        elif token["heading"]:
            self._prose("#")
            return start + 1
        elif token["comment"]:
            self._out.append(_GAP)
        elif token["module"] and (last := self._script.end(start, is_statement=True)):
            return self._module(start, last)
        elif token["brace"] and (last := self._script.end(start)):
            return self._expression(start, last)
        elif token["tag"] and (tag := self._script.tag(start)) and self._is_markup(tag):
            self._close(tag, start) if tag.closes else self._begin(tag, start)
            return tag.end
        else:
            self._prose(token[0])
        return end

    @property
    def _indent(self) -> int:
        return self._open[-1].indent if self._open else 0

    @property
    def _tab(self) -> str:
        return self._open[-1].tab if self._open else ""

    def _indent_at(self, position: int) -> int:
        return next(_INDENT.finditer(self._text, position)).end() - position

    def _module(self, start: int, end: int) -> int:
        code = self._text[start:end]
        self._values |= {name: literal(value) or "" for name, value in _CONSTANT.findall(code)}
        if title := _META_TITLE.search(code):
            self._title = literal(title[1]) or ""
        return end

    def _expression(self, start: int, end: int) -> int:
        code, before = self._text[start + 1 : end - 1].strip(), self._text[start - 1 : start]
        is_tex = re.fullmatch(r"[\w^}]", before) and not code.startswith(("'", '"'))
        value = self._values.get(code, None if is_tex else literal(code))
        if value is not None:
            self._prose(value)
            return end
        is_silent = not is_tex and re.fullmatch(r"|#[\w-]+|//.*", code)  # an anchor, or a comment
        is_block = (start == self._margin or before == ">") and "(" in code
        if not (is_tex or is_silent) and (is_block or _COMPUTED.match(code)):
            self._unread[f"{{{' '.join(code[:30].split())}}}"] = None
        if is_silent or is_block:
            self._out.append(_GAP)
            return end
        self._prose("{")  # it marks the place of what is missing, and older MDX shows it as it is
        return start + 1

    def _is_markup(self, tag: Tag) -> bool:
        """Tells a tag from a placeholder such as `<name>`, which nothing closes."""
        return tag.is_empty or tag.name in self._closed or tag.name in components.VOID

    def _begin(self, tag: Tag, start: int) -> None:
        is_empty = tag.is_empty or tag.name in components.VOID
        if self._open and self._open[-1].labels and components.is_component(tag):
            tag = replace(tag, props={"label": self._open[-1].labels.popleft()} | tag.props)
        is_seen = not components.is_unseen(tag)
        element = _Element(tag, len(self._out), self._indent, components.tab(tag) or self._tab)
        if is_seen or not is_empty:
            self._out.append(_GAP + self._opening(tag, start, is_empty))
        if not is_empty:
            if content := re.compile(r"\n+(?=[ \t]*\S)").match(self._text, tag.end):
                outer = max(0, self._margin - self._line - self._indent)
                element.indent = max(self._indent, self._indent_at(content.end()) - outer)
            element.labels.extend(components.tab_labels(tag))
            self._open.append(element)
            self._counts[tag.name] += 1

    def _opening(self, tag: Tag, start: int, is_empty: bool) -> str:
        in_row = self._counts["table"] or self._text.startswith("|", self._margin)
        if tag.name in components.TABLE and (self._counts["table"] or tag.name == "table"):
            spans = (
                f'{n}="{escape(v)}"' for n, v in tag.props.items() if n.lower().endswith("span")
            )
            return f"<{tag.name} {' '.join(spans)}>"
        if in_row and is_empty and (tag.name == "img" or components.is_component(tag)):
            return components.icon_text(tag)
        if tag.name == "li" and self._open and not in_row:
            outer = self._open[-1]
            first = outer.tag.props.get("start", "")
            outer.items += 1
            number = outer.items + (int(first) - 1 if re.fullmatch(r"\d{1,9}", first) else 0)
            marker = f"{number}. " if outer.tag.name == "ol" else "- "
            return f"\n{marker}" if start > self._margin else marker
        if not components.is_component(tag):
            return self._element_text(tag, start)
        text = components.caption(tag)
        if tag.name == "Step" and self._open:
            self._open[-1].items += 1
            step = f"Step {self._open[-1].items}"
            text = f"{step}, {text}" if text else step
        if components.shows_more(tag):
            self._unread[f"<{tag.name}>"] = None
        if text and not is_empty:
            text = text.removesuffix(":") + (" " if text[-1] in ".?!" else ": ")
        starts_block = text and start == self._margin and self._margin - self._line <= self._indent
        return f"\n\n{text}" if starts_block and not in_row else text

    def _element_text(self, tag: Tag, start: int) -> str:
        return components.element_text(tag, self._text[start - 1 : start], self._text[tag.end])

    def _close(self, tag: Tag, start: int) -> None:
        if not self._counts[tag.name]:
            self._out.append(_GAP)
            return
        while True:
            self._counts[(element := self._open.pop()).tag.name] -= 1
            if element.tag.name == tag.name:
                break
        if components.is_unseen(element.tag):
            first = element.start + 1 if tag.name in ("td", "th") else element.start  # a cell stays
            self._out[first:] = [_GAP]
        elif tag.name == "table" and not self._counts["table"]:
            html = "".join(self._out[element.start :]).replace(_GAP, "")
            table = converted(parse_html(html), "")
            self._headers |= table.table_headers
            self._out[element.start :] = [f"\n{table.text}\n"]
        elif tag.name in components.TABLE and self._counts["table"]:
            self._out.append(f"</{tag.name}>")
        else:
            is_component = components.is_component(tag)
            self._out.append(_GAP + ("" if is_component else self._element_text(tag, start)))


def _closed_up(line: str) -> str:
    if _GAP not in line:
        return line.rstrip()
    indent = line[: len(line) - len(line.lstrip(" "))]
    return indent + re.sub(f"[ {_GAP}]+", lambda m: " " if " " in m[0] else "", line).strip()
