"""Compares two questions by their words alone. The rules are English."""

import re

from lorakiln.schemas.english import stems
from lorakiln.schemas.sentences import words

_KINDS = {
    "person": r"\b(?:who|whom|whose)\b",
    "time": r"\bwhen\b|\b(?:what|which) (?:year|date|day|month|time)\b",
    "place": r"\bwhere\b|\b(?:what|which) (?:city|town|country|place)\b",
    "reason": r"\bwhy\b",
    "amount": r"\bhow (?:many|much|long|often|old|far)\b",
    "way": r"\bhow (?:do|does|did|is|are|was|were|can|to)\b",
    "": r"\b(?:what|which|name|tell|give|identify)\b",
}
"""Maps each kind of answer to the words that ask for it. The last may ask for any."""
_NEGATION = re.compile(r"\b(?:not|never|cannot|without|except)\b|n['\u2019]t\b")
_LITERAL = re.compile(r"\d+(?:[.,]\d+)*|(?<![\w-])--?[a-z][\w-]*|\b[a-z][+#]+")
"""Matches numbers, flags, and names such as C++."""


def spelling(question: str) -> str:
    """Returns the question without its case, its spacing and its final mark."""
    return " ".join(question.casefold().replace("\u2019", "'").split()).rstrip("?.! ")


def essence(question: str) -> str:
    """Returns the question without articles and punctuation. Equal ones surely ask the same."""
    said = (word for word in words(question) if word not in ("a", "an", "the", "please"))
    return " ".join([*said, *_LITERAL.findall(spelling(question))]) or spelling(question)


def overlap(one: set[str], other: set[str]) -> float:
    """Returns the share of the smaller set of stems that the larger has too."""
    return len(one & other) / max(1, min(len(one), len(other)))


def plainly_differ(one: str, other: str) -> bool:
    """Says whether they ask for two kinds of answer, or differ in a negation, number or name."""
    (kind, negated, literals), (other_kind, other_negated, other_literals) = map(
        _marks, (one, other)
    )
    names, other_names = _names(one) - stems(other), _names(other) - stems(one)
    return bool(
        (kind and other_kind and kind != other_kind)
        or negated != other_negated
        or (literals - other_literals and other_literals - literals)
        or (names and other_names)
    )


def _marks(question: str) -> tuple[str, bool, set[str]]:
    said = spelling(question)
    found = [
        (m.start(), n, kind)
        for n, (kind, cue) in enumerate(_KINDS.items())
        if (m := re.search(cue, said))
    ]
    literals = {each.replace(",", "") for each in _LITERAL.findall(said)}
    return min(found, default=(0, 0, ""))[2], bool(_NEGATION.search(said)), literals


def _names(question: str) -> set[str]:
    return stems(
        " ".join(word for word in question.split()[1:] if word[0].isupper() and word != "I")
    )
