"""Tells a hyphen that belongs to its word from one that only breaks the word at a line's end."""

import re
from collections import Counter
from collections.abc import Container, Iterable
from functools import cache
from itertools import pairwise

_BREAK = re.compile(r"(?<![\w-])([\w-]+)\x02(?=([\w-]*))")
_WORD = re.compile(r"[\w\x02]+(?:-[\w\x02]+)*")
_CONJUNCTIONS = {"and", "or", "to", "und", "oder", "bzw", "en", "of", "och", "og", "eller"}
# These are words too, but mostly begin or end a longer one that the word list may lack.
_AFFIX = re.compile(
    "anti|auto|bio|com|con|counter|dis|inter|macro|meta|micro|mis|mono|multi|non|out|over|para|per"
    "|poly|post|pre|pro|semi|sub|super|trans|tri|ultra|under|able|age|ant|ate|ally|ding|hood|ing"
    "|ions?|ism|ist|less|like|ling|ness|ring|ship|sing|ted|ting|wise",
    re.IGNORECASE,
)


class Hyphens:
    """Decides by a document's own spelling first, and then by a list of English words."""

    def __init__(self, texts: Iterable[str]) -> None:
        self._counts: Counter[str] = Counter()
        for text in texts:
            for word in _WORD.findall(text.lower()):
                parts = [part for part in word.split("-") if "\x02" not in part]
                self._counts.update([*parts, *map("-".join, pairwise(parts))])
        common = sum(self._counts[word] for word in ("the", "and", "of", "is", "are", "with"))
        self._is_english = self._counts.total() < 200 or common > self._counts.total() / 50

    def mended(self, text: str) -> str:
        return _BREAK.sub(lambda match: match[1] + self._joint(match[1], match[2]), text)

    def _joint(self, before: str, after: str) -> str:
        left, right = before.rpartition("-")[2], after.partition("-")[0]
        joined, hyphenated = (left + right).lower(), f"{left}-{right}".lower()
        if not (left and right):
            return "-"
        if self._uses(joined) or self._counts[hyphenated]:
            return "-" if self._counts[hyphenated] > self._uses(joined) else ""
        if left[-1].isdigit() or right[0].isdigit():
            return "-"
        if not (left[-1].isupper() or left[-1].islower()):
            return ""
        if joined in _english():
            return ""
        if right == after and right in _CONJUNCTIONS and (self._is_english or len(right) > 2):
            return "- "  # as in "pre- and post-war"
        if right[0].isupper() != left.isupper() or len(left) == 1:
            return "-"
        are_words = all(
            part.lower() in _english() or self._counts[part.lower()] for part in (left, right)
        )
        if "-" in before + after:
            return "-" if are_words else ""
        is_plain = min(len(left), len(right)) > 2 and not any(map(_AFFIX.fullmatch, (left, right)))
        return "-" if self._is_english and are_words and is_plain else ""

    def _uses(self, word: str) -> int:
        return sum(self._counts[form] for form in {word, f"{word}s", word.removesuffix("s")})


@cache
def _english() -> Container[str]:
    from spellchecker import SpellChecker

    return SpellChecker().word_frequency.dictionary
