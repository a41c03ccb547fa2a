"""Finds the ends of JavaScript expressions and statements, and reads JSX tags."""

import re
from dataclasses import dataclass
from html import unescape

STRING = r""""(?:[^"\\\n]|\\.)*+"|(?<!\w)'(?:[^'\\\n]|\\.)*+'|`(?:[^`\\]|\\[\s\S])*+`"""
_SCRIPT = re.compile(
    rf"{STRING}|/\*(?:(?!/\*)[\s\S])*?\*/|(?<![:\w])//[^\n]*|[{{}}()\[\]]|\n(?=[ \t]*\n)"
)
_LITERAL = re.compile(rf"{STRING}|-?\d[\d_.]*|true|false")
_NAME = re.compile(r"<(/?)([A-Za-z][\w.-]*+(?=[\s/>])|(?=>))")
_PROP = re.compile(r"""\s++(?:([\w:-]++)(?:\s*+=\s*+(?:("[^"]*+"|'[^']*+')|(?=\{)))?|(?=\{))""")
_END = re.compile(r"\s*+(/?)>")


@dataclass(frozen=True)
class Tag:
    name: str
    props: dict[str, str]
    """A prop that is computed has its source, in braces."""
    closes: bool
    is_empty: bool
    end: int


def literal(expression: str) -> str | None:
    """Returns the value of a string or a number, and None for any other expression."""
    if not _LITERAL.fullmatch(expression := expression.strip()) or "${" in expression:
        return None
    return re.sub(r"\\([^\w])", r"\1", expression[1:-1]) if expression[0] in "\"'`" else expression


class Script:
    """Scans a text for JavaScript. Failures use up a budget, so that time stays linear."""

    def __init__(self, text: str) -> None:
        self._text = text
        self._budget = 20 * len(text)

    def end(self, start: int, is_statement: bool = False) -> int | None:
        """Returns where the brace at `start` closes. A statement ends at a blank line instead."""
        depth = 0
        for token in _SCRIPT.finditer(self._text, start) if self._budget > 0 else ():
            opening, closing = ("{([", "})]") if is_statement else ("{", "}")
            depth += (token[0] in opening) - (token[0] in closing)
            if depth <= 0 and token[0] == ("\n" if is_statement else "}"):
                self._budget -= token.end() - start
                return token.end()
        self._budget -= len(self._text) - start
        return None

    def tag(self, start: int) -> Tag | None:
        if not (name := _NAME.match(self._text, start)):
            return None
        props, position = {}, name.end()
        while prop := _PROP.match(self._text, position):
            position, value = prop.end(), unescape(prop[2][1:-1]) if prop[2] else "true"
            if not prop[2] and self._text.startswith("{", position):
                if (end := self.end(position)) is None:
                    return None
                source, position = self._text[position:end], end
                value = source if (plain := literal(source[1:-1])) is None else plain
            props[prop[1] or ""] = value
        if not (close := _END.match(self._text, position)):
            return None
        return Tag(name[2], props, bool(name[1]), bool(close[1]), close.end())
