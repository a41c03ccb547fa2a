"""Says which words tell a subject. In another language, all of them count.

Augmentations depend on the results, which must never change.
"""

import re

from lorakiln.text.sentences import words

POINTERS = frozenset(
    words("it its he him his she her hers they them their this that these those there then else")
)
"""Lists the words that may stand for something said before."""
_FILLERS = POINTERS.union(
    words(
        "a an the of in on at to for by with from and or as about s is was were are be been did do "
        "does has have had what which who whom whose when where why how many much"
    )
)
CODE = re.compile(r"`[^`\n]+`|(?<![\w-])--?[A-Za-z][\w-]*")
"""Matches inline code, or a flag."""
_ENDING = re.compile(r"(?<=..)(?:ing|ed|es|e|s)$")
_MARKUP = re.compile(r"\[([^][]*)\]\([^()\s]*\)|^[ \t]*(?:```|~~~|!!!).*", re.MULTILINE)


def content_words(text: str) -> list[str]:
    return [word for word in words(text) if word not in _FILLERS]


def stems(text: str) -> set[str]:
    """Stems the content words roughly, so that "died" and "die" go together."""
    return {_ENDING.sub("", word)[:5] if word.isalpha() else word for word in content_words(text)}


def plain(markdown: str) -> str:
    """Returns the text without its links' targets and its code fences."""
    return _MARKUP.sub(lambda match: match[1] or "", markdown)


def with_whole_code(text: str, start: int, end: int) -> tuple[int, int]:
    """Widens a span, so that it cuts no inline code or flag in two."""
    for code in CODE.finditer(text):
        if code.start() < end and start < code.end():
            start, end = min(start, code.start()), max(end, code.end())
    return start, end


def locate(phrase: str, text: str) -> tuple[int, int] | None:
    """Returns where the text first has the phrase's words in a row, whatever lies between them."""
    run = r"[\W_]*".join(map(re.escape, words(phrase)))
    found = re.search(rf"(?<![^\W_]){run}(?![^\W_])", text, re.IGNORECASE) if run else None
    return found.span() if found else None
