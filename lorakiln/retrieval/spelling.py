"""Mends a question's typos, towards the words that its passages have.

A wrong change answers another question, so it errs towards none: it allows one slip in a word, and
leaves alone real words, names, ids, numbers and code.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass
from string import ascii_lowercase

from lorakiln.text.dictionary import dictionary
from lorakiln.text.english import content_words

_PIECE = re.compile(
    r'`[^`]*`|"[^"]*"|\u201c[^\u201d]*\u201d'
    r"|(?<![^\s(])(?<!\S\()([A-Za-z]{1,30})(?=(?:['\u2019]s)?[.,;:!?)]*(?!\S))"
)
"""Matches what is quoted, or captures a word of plain letters that stands on its own."""
_LONGEST_QUESTION = 500
"""More characters are pasted rather than typed, and would take long to check."""
_ADVERBS = ("when", "where", "why", "how")
_OPENERS = (*_ADVERBS, "what", "which", "who")
_SHORTEST, _SHORTEST_FOR_ANY_SLIP = 4, 6
"""A shorter word has too many real neighbours to be taken for a typo of one."""
_SHORTEST_SWAPPED_NAME, _SHORTEST_NAME = 7, 9
"""Names differ by less than words do: Martina isn't Marina."""
_KEYS, _VOWELS = ("qwertyuiop", "asdfghjkl", "zxcvbnm"), "aeiou"
_OWN, _LIKELY = 100, 10
"""Multiply the odds of a word that the passages have, and of one that a likely slip leads from."""


@dataclass(frozen=True)
class Speller:
    has: Callable[[str], bool]
    """Says whether the passages that the question may draw on have a word."""
    is_common: Callable[[str], bool]
    """Knows real words and names beside the dictionary, which then often needn't load."""

    def mended(self, question: str) -> str:
        if len(question) > _LONGEST_QUESTION:
            return question
        before: list[str] = []

        def mend(match: re.Match[str]) -> str:
            if not (typed := match[1]) or not (typed.islower() or typed.istitle()):
                before.append("")
                return match[0]
            word, following = typed.lower(), question[match.end() :].lstrip()[:1]
            is_name = typed.istitle() and (bool(before) or following.isupper())
            meant = word if self._fits(word) else self._meant(word, before[-1:], is_name)
            before.append(meant)
            return meant.capitalize() if typed.istitle() else meant

        return _PIECE.sub(mend, question)

    def _fits(self, word: str) -> bool:
        """Says whether it is a function word, or the passages have it in some form."""
        forms = (word, word.removesuffix("s"), *(word + end for end in ("s", "d", "ed", "ing")))
        return not content_words(word) or any(map(self.has, forms))

    def _meant(self, word: str, before: list[str], is_name: bool) -> str:
        if not is_name and (obvious := _function_word(word, before)):
            return obvious
        likely = _likely(word) if len(word) >= _SHORTEST else set()
        near = likely | (_possible(word) if len(word) >= _SHORTEST_FOR_ANY_SLIP else set())
        own = {each for each in near if self._fits(each)}
        if not own or self.is_common(word) or word in (counts := dictionary()):
            return word

        def odds(each: str) -> tuple[float, str]:
            weight = (_OWN if each in own else 1) * (_LIKELY if each in likely else 1)
            return weight * counts.get(each, 1 if self.has(each) else 0), each

        count, meant = max(map(odds, near))
        if not count or meant not in own:
            return word
        if is_name or meant not in counts:  # it may be another's name
            shortest = _SHORTEST_SWAPPED_NAME if len(meant) == len(word) else _SHORTEST_NAME
            is_safe = meant in likely and len(meant) >= shortest and meant[-1] == word[-1]
            return meant if is_safe else word
        return meant


def _function_word(word: str, before: list[str]) -> str | None:
    """Returns the word that its place calls for, even where the slip gives a real word."""
    if not before:
        return next((each for each in _OPENERS if each in _likely(word)), None)
    swapped = (each for each in sorted(_swapped(word)) if not content_words(each))
    return next((each for each in swapped if each == "the" or before[0] in _ADVERBS), None)


def _swapped(word: str) -> set[str]:
    return {word[:n] + word[n + 1] + word[n] + word[n + 2 :] for n in range(1, len(word) - 1)}


def _likely(word: str) -> set[str]:
    """Returns what gives the word if a letter is dropped, doubled or out of turn, but the first."""
    places = range(1, len(word) + 1)
    dropped = {word[:n] + letter + word[n:] for n in places for letter in ascii_lowercase + "'"}
    doubled = {word[:n] + word[n + 1 :] for n in places[:-1] if word[n] == word[n - 1]}
    return dropped | doubled | _swapped(word)


def _possible(word: str) -> set[str]:
    """Returns what gives the word with a wrong vowel or key, or an inner letter too many."""
    places = range(1, len(word))
    wrong = {word[:n] + each + word[n + 1 :] for n in places for each in _confusable(word[n])}
    return wrong | {word[:n] + word[n + 1 :] for n in places[:-1]}


def _confusable(letter: str) -> str:
    row = next(row for row in _KEYS if letter in row)
    beside = row[max(0, (place := row.index(letter)) - 1) : place + 2]
    return beside + _VOWELS if letter in _VOWELS else beside
