"""Compares an answer with the gold ones, as SQuAD's script does."""

import re
import string
import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from lorakiln.text.sentences import UNSPACED

_ARTICLES = re.compile(r"\b(?:a|an|the)\b")
_TOKEN = re.compile(rf"[{UNSPACED}]|[^\s{UNSPACED}]+")


@dataclass(frozen=True)
class Scores:
    exact_match: bool
    f1: float
    contains: bool
    """Says whether the answer has a gold one in it, as whole words."""


def score(answer: str, golds: Sequence[str]) -> Scores:
    """Scores an answer by the gold answer that suits each measure best. With none, it is wrong."""
    said, expected = tokens(answer), list(map(tokens, golds))
    return Scores(
        exact_match=said in expected,
        f1=max((_f1(said, gold) for gold in expected), default=0),
        contains=any(f" {' '.join(gold)} " in f" {' '.join(said)} " for gold in expected),
    )


def tokens(text: str) -> list[str]:
    """Splits into lower-case words. Punctuation and articles go, unless they are all there is."""
    text = unicodedata.normalize("NFC", text).lower()
    bare = "".join(c for c in text if not _is_punctuation(c))
    return _TOKEN.findall(_ARTICLES.sub(" ", bare)) or bare.split() or text.split()


def _is_punctuation(character: str) -> bool:
    return character in string.punctuation or unicodedata.category(character).startswith("P")


def _f1(said: list[str], gold: list[str]) -> float:
    shared = (Counter(said) & Counter(gold)).total()
    return 2 * shared / (len(said) + len(gold)) if shared else 0.0
