"""Picks the stretches of a sentence that a question could ask for.

The word lists are English. In another language, only punctuation, capitals and digits cut spans.
"""

import re
from collections.abc import Iterator
from itertools import groupby

MAX_WORDS = 12

_TOKEN = re.compile(r"[$£€]?\w+(?:[-\u2013.,:/'\u2019]\w+)*%?|\S")
_FUNCTION_WORDS = frozenset(
    """a about above across after against along also although among an and are around as at be
    because been before being below between both but by can could did do does during each either
    for from had has have he her here him his how however i if in including into is it its may
    might must neither no nor not now of often on only onto or our over shall she should since so
    some such than that the their them then there these they this those though through to too
    toward under until upon us was we were what when where whereas whether which while who whom
    whose will with within without would yet you your""".split()  # noqa: SIM905
)
_LINKS = frozenset(("of", "the", "and", "or", "to", "for", "&"))
_PRONOUNS = frozenset(("he", "she", "it", "they", "his", "her", "its", "their", "this", "these"))
_OPENING_WORDS = 4

_Tokens = list[re.Match[str]]


def spans(sentence: str, min_letters: int = 0) -> list[str]:
    """Returns the sentence's numbers, names and runs of content words, alone and linked by "of".

    A lone word in lower case needs `min_letters`: the short ones are mostly verbs and common nouns.
    """
    tokens = list(_TOKEN.finditer(sentence))
    runs = [list(run) for content, run in groupby(tokens, _is_content) if content]
    found = [part for run in runs for part in _parts(run)] + list(_linked(sentence, runs))
    texts = (sentence[run[0].start() : run[-1].end()] for run in found)
    return [
        text
        for text in dict.fromkeys(texts)
        if len(text.split()) <= MAX_WORDS
        and not (text.isalpha() and text.islower() and len(text) < min_letters)
    ]


def starts_with_pronoun(sentence: str) -> bool:
    """Says whether a pronoun opens the sentence, so that only the one before names its subject."""
    return not _PRONOUNS.isdisjoint(_TOKEN.findall(sentence.lower())[:_OPENING_WORDS])


def _is_content(token: re.Match[str]) -> bool:
    word = token[0]
    is_function = (word.lower() if token.start() == 0 else word) in _FUNCTION_WORDS
    return any(map(str.isalnum, word)) and not is_function


def _parts(run: _Tokens) -> Iterator[_Tokens]:
    """Splits a run into numbers, names and plain words, and drops a lone verb or adverb."""

    def kind(token: re.Match[str]) -> tuple[bool, bool]:
        return any(map(str.isdigit, token[0])), token[0][0].isupper()

    for (number, name), group in groupby(run, kind):
        part = list(group)
        if number or name or len(part) > 1 or not part[0][0].endswith(("ed", "ly")):
            yield part


def _linked(sentence: str, runs: list[_Tokens]) -> Iterator[_Tokens]:
    chain: list[_Tokens] = []
    for run in [*runs, []]:
        gap = sentence[chain[-1][-1].end() : run[0].start()].split() if chain and run else [""]
        if not _LINKS.issuperset(gap):
            if len(chain) > 1:
                yield [chain[0][0], chain[-1][-1]]
            chain = []
        chain.append(run)
