"""Takes a question apart into what no rewording may change: literals, names and its kind.

Small judges overlook these. The words are English, while symbols and capitals count everywhere.
"""

import re
import unicodedata
from dataclasses import dataclass
from functools import lru_cache

from lorakiln.text.english import content_words
from lorakiln.text.sentences import UNSPACED

_TOKEN = re.compile(
    rf"""`[^`]+`
    | (?<![\w-])--?[^\W\d_][\w-]* | %[a-zA-Z]\b          # a flag, or a format's field
    | (?<![\w)%])[-+](?=[$£€]?\.?\d) | (?<![\w.])\.\w+   # a sign, or as in .5 and .env
    | \d+(?:[.,:]\d+)* | [{UNSPACED}]
    | [^\W\d{UNSPACED}]+(?:'[^\W\d]+)?
    | [<>!=]= | (?:(?<=\s)|(?<=\s["']))[.,;:?!]+(?=["']|\s+\w)  # punctuation that is spoken of
    | [^\w\s\-.,;:?!'"()¿¡。、]""",
    re.VERBOSE,
)
_TYPOGRAPHY = str.maketrans(
    {"\u2018": "'", "\u2019": "'", "\u2212": "-", "\u2013": "-", "\u2014": ","}
    | dict.fromkeys("\u201c\u201d\u00ab\u00bb", '"')
    | {"\u2264": "<=", "\u2265": ">=", "\u2260": "!="}
)
_NUMBERS = [
    "zero", "one first", "two second twice", "three third", "four fourth", "five fifth",
    "six sixth", "seven seventh", "eight eighth", "nine ninth", "ten tenth", "eleven", "twelve",
]  # fmt: skip
_SPELLED = {word: str(n) for n, words in enumerate(_NUMBERS) for word in words.split()} | {
    word: symbol
    for symbol, words in {
        "$": "dollar dollars usd",
        "€": "euro euros eur",
        "£": "pound pounds gbp",
        "%": "percent",
        "°": "degree degrees",
        "&": "and",
    }.items()
    for word in words.split()
}
_AMBIGUOUS = {"one", "first", "second", "and", "degree", "degrees", "&", "°", "/"}
"""These may stand for a literal of the other question, but that need not have them."""
_BOUNDS = {
    ">": r"over|above|after|(?:more|greater|older|higher|longer|later) than",
    "<": r"under|below|before|(?:less|fewer|younger|lower|shorter|earlier) than",
    ">=": r"at least",
    "<=": r"at most|up to",
    "-": r"minus|negative",
}
_KINDS = {
    r"who|whom": "person",
    r"whose": "owner",
    r"when|(?:what|which) date": "year month day hour",
    r"(?:what|which) year": "year",
    r"(?:what|which) month": "month",
    r"(?:what|which) day": "day",
    r"(?:what|which) time": "hour",
    r"where|(?:what|which) (?:city|town|country|place)": "place",
    r"why": "reason",
    r"how (?:many|much)": "amount length frequency age",
    r"how (?:long|far)": "length",
    r"how (?:often|frequently)": "frequency",
    r"how old|what age": "age",
    r"how (?:do|does|did|is|are|was|were|can|should|to)": "way",
}
"""Maps the words that ask to the kinds of answer that they may get."""
_ASKING = re.compile(r"\b(?:wh(?:o|om|ose|at|ats|ich|en|ere|y)|how|name|tell|give|identify)\b")
_YES_OR_NO = {
    r"can|could|may": "possible",
    r"must|should": "required",
    r"am|is|are|was|were|do|does|did|will|has|have": "possible required",
}
_NEGATION = re.compile(r"\b(?:no|not|non|never|cannot|cant|dont|without|except)\b(?! \d)|n't\b")


@dataclass(frozen=True)
class Wording:
    tokens: list[str]
    """Its words, numbers and symbols as they are written, without punctuation."""
    words: list[str]
    """The same without case, but for code and flags, whose case has a meaning."""
    literals: list[str]
    """Its numbers, each with its sign or bound, and its symbols, flags and code, in order."""
    implied: set[str]
    """The literals, and those that a word such as "first" may stand for."""
    names: list[str]
    kinds: set[str]
    """The kinds of answer that it may get. It is empty if any would do, as after "what"."""
    is_negated: bool


@lru_cache(maxsize=4096)
def wording(question: str) -> Wording:
    text = unicodedata.normalize("NFKC", question).translate(_TYPOGRAPHY)
    found = list(_TOKEN.finditer(text))
    tokens = [match[0] for match in found]
    words = [each if each[0] in "`-%" else each.casefold() for each in tokens]
    literals = _literals([word for word in words if word not in _AMBIGUOUS])
    if not any(map(str.isdigit, text)):  # as in "How many dollars?"
        literals = [each for each in literals if each in words or each not in set("$€£%")]
    said = " ".join(words)
    capitals_tell = any(map(str.islower, tokens))  # not so in ALL CAPITALS, or In Title Case
    names = [match[0] for match in found if capitals_tell and _is_name(match)]
    implied = {*literals, *_literals(words)}
    return Wording(
        tokens, words, literals, implied, names, _kinds(said), bool(_NEGATION.search(said))
    )


def _literals(words: list[str]) -> list[str]:
    said = " ".join(_SPELLED.get(word, word.strip("`")) for word in words)
    for symbol, bound in _BOUNDS.items():
        said = re.sub(rf"\b(?:{bound})(?= (?:\W )*\d)", symbol, said)
    said = re.sub(r"(?<=\d),(?=\d{3}\b)", "", said)
    said = re.sub(r"([$£€]) ((?:[-+] )?\d\S*)", r"\2 \1", said)
    said = re.sub(r"(?<!\S)(?:[-+<>=!]+ )+(?=\d)", lambda sign: sign[0].replace(" ", ""), said)
    return [each for each in said.split() if not each.replace("'", "").isalpha()]


def _is_name(token: re.Match[str]) -> bool:
    word, before = token[0], token.string[: token.start()].rstrip()
    if word.islower() or not word[0].isalpha() or word.partition("'")[0] == "I":
        return False
    begins_a_sentence = not before.strip("\"'¿¡") or before[-1] in ".?!:"
    if word[1:] != word[1:].lower():
        return len(word) < 4 or bool(content_words(word))
    return word[0].isupper() and not begins_a_sentence


def _kinds(said: str) -> set[str]:
    if not (asking := _ASKING.search(said)):
        verb = said.partition(" ")[0]
        return set(
            next((k for cue, k in _YES_OR_NO.items() if re.fullmatch(cue, verb)), "").split()
        )
    rest = said[asking.start() :]
    fitting = (kinds for cue, kinds in _KINDS.items() if re.match(rf"(?:{cue})\b", rest))
    return set(next(fitting, "").split())
