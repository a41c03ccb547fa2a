"""Compares two questions by their words alone: they are the same, plainly differ, or may be either.

The rules only ever refuse a rewording, so one that misfires costs a miss and no wrong answer.
"""

import re
from itertools import pairwise

from lorakiln.queries.roles import swap_roles
from lorakiln.queries.wording import Wording, wording
from lorakiln.text.dictionary import dictionary
from lorakiln.text.english import content_words

REWORDED_CONFIDENCE = 0.95
_ALSO_NAMES = ("a", "us", "it", "who", "in", "or", "me")
_LONG = 6
"""A question with so many content words is long."""
_MISSPELLABLE = 7
"""In a name of so many letters, an inner one dropped or out of turn makes no other name."""


def essence(question: str) -> str:
    """Returns the question without case, punctuation and "the". Those that `is_same` share it."""
    said = [word for word in wording(question).words if word not in ("the", "please")]
    return " ".join(said) or question.strip()


def is_same(one: str, other: str) -> bool:
    """Says whether they surely ask the same, so that no judge need confirm it."""
    return essence(one) == essence(other) and not _differ_in_case(wording(one), wording(other))


def confidence_of(one: str, other: str) -> float:
    """Returns how sure it is that one's answer is the other's, once the two have been matched."""
    return 1 if is_same(one, other) else REWORDED_CONFIDENCE


def overlap(one: set[str], other: set[str]) -> float:
    """Returns the share of the smaller set of stems that the larger has too."""
    return len(one & other) / max(1, min(len(one), len(other)))


def subtly_differ(one: str, other: str) -> bool:
    """Says whether a name is added, or one word changed, so that the judges must be sure."""
    words, others = essence(one).split(), essence(other).split()
    is_swap = len(words) == len(others) and sum(map(str.__ne__, words, others)) == 1
    a, b = wording(one), wording(other)
    return bool(is_swap or _own_names(a, b) or _own_names(b, a))


def one_adds_words(one: str, other: str) -> bool:
    """Says whether one has all of the other's content words and more, which may narrow it."""
    words, others = _content(one), _content(other)
    return words < others or others < words


def plainly_differ(one: str, other: str) -> bool:
    """Says whether they ask for different things, whatever a judge may make of them."""
    a, b = wording(one), wording(other)
    return bool(
        (a.kinds and b.kinds and a.kinds.isdisjoint(b.kinds))
        or a.is_negated != b.is_negated
        or _differ_in_case(a, b)
        or not (a.implied.issuperset(b.literals) and b.implied.issuperset(a.literals))
        or _names_another(a, b)
        or _names_another(b, a)
        or swap_roles(a.words, b.words)
        or (_has_own_rarity(a, b) and _has_own_rarity(b, a))
    )


def _content(question: str) -> set[str]:
    return {word.removesuffix("s") for word in content_words(question)} - {"i", "my", "please"}


def _names_another(a: Wording, b: Wording) -> bool:
    """Says whether the first has a name that the second lacks, and that can't be a description.

    A rewording of a long question often adds one, and judges tell those from conditions well. They
    overlook a letter, and a name's first word, as in Plan A and New York.
    """
    own = _own_names(a, b)
    is_long = min(len(content_words(" ".join(each.words))) for each in (a, b)) >= _LONG
    leads = (name for name, after in pairwise(a.tokens) if after in a.names and after not in own)
    is_overlooked = any(len(name) == 1 for name in own) or not own.isdisjoint(leads)
    return bool(own and (not is_long or is_overlooked or _own_names(b, a)))


def _own_names(a: Wording, b: Wording) -> set[str]:
    """Returns the first's names that the second has in no form, neither short nor spelled out."""
    of_names, of_words = _initials(a.names), _initials(b.words)
    short_forms = {word for word in b.words if word[1:] and word in of_names}

    def is_known(name: str) -> bool:
        is_short_form = name.isupper() and name[1:] and name.casefold() in of_words
        is_long_form = any(name[0].casefold() in each for each in short_forms)
        return bool(_has(b, name.casefold()) or is_short_form or is_long_form)

    return {name for name in a.names if not is_known(name)}


def _initials(words: list[str]) -> str:
    return "".join(word[0] for word in content_words(" ".join(words)))


def _has(question: Wording, word: str) -> bool:
    bare, own = _bare(word), _spellings(word)
    return any(_bare(each) in own or bare in _spellings(each) for each in question.words)


def _spellings(word: str) -> set[str]:
    word = _bare(word)
    inner = range(1, len(word) - 1) if len(word) >= _MISSPELLABLE else ()
    dropped = (word[:n] + word[n + 1 :] for n in inner)
    return {word, *dropped, *(word[:n] + word[n + 1] + word[n] + word[n + 2 :] for n in inner)}


def _bare(word: str) -> str:
    return re.sub(r"'s$|(?<=\w{3}[^aeious])s$|(?<=\w{7})s$", "", word)


def _has_own_rarity(a: Wording, b: Wording) -> bool:
    """Finds a name that was typed without its capital, as a word that the dictionary lacks."""
    rare = (word for word in a.words if word.isalpha() and word.lower() not in dictionary())
    return not all(_has(b, word) for word in rare)


def _differ_in_case(a: Wording, b: Wording) -> bool:
    """Tells MB from Mb, and US or Plan A from "us" or "a", in questions that use capitals."""
    for one, other in ((a, b), (b, a)):
        is_cased = not " ".join(other.tokens).islower() and any(map(str.islower, other.tokens))
        for name in one.names if is_cased else ():
            forms = {each for each in other.tokens if each.casefold() == name.casefold()}
            is_unit = len(name) < 3 and not any(map(str.islower, forms))
            if forms and name not in forms and (is_unit or name.casefold() in _ALSO_NAMES):
                return True
    return False
