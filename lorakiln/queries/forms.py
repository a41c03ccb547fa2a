"""Tells from a question's wording the form and the parts of its answer. The rules are English."""

import re
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Literal

from lorakiln.schemas.asking import Message
from lorakiln.schemas.errors import InputError
from lorakiln.text.english import POINTERS
from lorakiln.text.sentences import sentence_starts, words

Form = Literal["fact", "steps", "verdict", "list", "comparison", "reason", "overview"]
"""A fact is a span, and a reason may be one. All others are whole segments."""

_AUXILIARY = "(?:is|are|was|were|do|does|did|can|could|should|must|will|would|may|has|have)"
_OF_TWO = (
    rf"^{_AUXILIARY}(?:n't)? (?:both |.{{0,200}} and .{{0,200}}\b(?:both|same|equally)\b"
    r"|.{0,200}\b(?:than|same .{0,40}as|as \w+ (?:\w+ )?as) (?!\W?\d|(?:one|once|two|twice)\b))"
)
"""Matches a yes or no about two things. The reader would decide it from the passage on one."""
_CUES: dict[Form, str] = {
    "comparison": r"\b(?:differen(?:ce|ces|t from)|differs?|compare[ds]?|versus|vs\.?)\s"
    rf"|{_OF_TWO}",
    "steps": r"\bhow (?:do|can|should|would|could) (?:i|we|you|one)\b|\bhow to\b"
    r"|\b(?:steps|procedure)\b"
    r"|\bwhat (?:do|should|must) (?:i|we) (?:do|run|type)\b"
    r"|\b(?:what|which)(?:'s| is)? (?:the )?command\b",
    "list": r"^(?:list|enumerate)\b|\b(?:what|which) (?:are (?:all )?the )?(?:\w+ )?"
    r"(?:options|ways|flags|commands|settings)\b",
    "overview": r"^(?:explain|describe|summari[sz]e|tell me about)\b",
    "verdict": r"(?:^|[.,] )(?:am|is|are|was|were|do|does|did|can|could|should|must"
    r"|will|may|has|have)(?:n't)? (?!.{0,400}\b(?:or|what|which|whom?)\b)",
}
_WANTS_ONE = re.compile(r"(?:who|when|where|how many)\b")
_ASKS_FOR_A_REASON = re.compile(
    r"^(?:why|how (?:do|does|did|is|are|was|were|can|could|has|have)|what happen\w*)\b"
)
_ASKS_FOR_A_FACT = re.compile(r"\b(?:what|which|who|whom|whose|when|where|how)\b|^name\b")
_WANTS_SENTENCES = re.compile(r"\bsentences?\b|\bin detail\b|\bexplain\b", re.IGNORECASE)
_WANTS_BREVITY = re.compile(
    r"\b(?:no|not|never|don't|without)\b[^.]{0,80}\bsentences?\b|\b(?:few|one|single) words?\b",
    re.IGNORECASE,
)
_WANTS_A_PLACE = re.compile(r"where\b|what (?:is|was) (?:the|.*'s) (?:birth)?place\b", re.I)
_MONTH = r"(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)[a-z]*"
_DATE = re.compile(rf"(?:\d\d? )?(?:{_MONTH} (?:\d\d?, )?)?(?:1\d|20)\d\d")
_PAST = re.compile(r"\b(?:was|were|did|had|used to|previous(?:ly)?|former(?:ly)?)\b", re.IGNORECASE)

MAX_PARTS = 3
_QUESTION_WORD = r"\b(?:who|whom|whose|what|which|why|where|when|how)\b"
_INVERTED = rf"(?:what|why|where|when|how)(?:'s| {_AUXILIARY})\b|how (?:to|many|much|long|often)\b"
_LEAD = r"[\W\d]{0,8}(?:(?:and|also|then|so),? ){0,2}"
"""Matches a bullet, or the words that join one question to another."""
_OPENING = re.compile(
    rf"{_LEAD}(?:(?:in|at|on|for|by) )?(?:(?:whose|whom?|what|which|why|how)\b|{_INVERTED}"
    rf"|{_AUXILIARY} (?:i|we|it|they|there|the|my|our)\b)",
    re.IGNORECASE,
)
_BREAK = re.compile(
    rf"(?:[?;]\s|[.!]\s(?={_INVERTED})|\n)(?={_OPENING.pattern})"
    rf"|\s(?=(?:and|also),? (?:{_QUESTION_WORD}(?<!which)|{_AUXILIARY} (?:i|we|it|they|there)\b"
    rf"|(?:(?:in|at|on|for|by) )?(?:which|what) (?:\w+ ){{1,2}}{_AUXILIARY}\b))"
    rf"|,\s(?={_LEAD}(?:{_INVERTED}))"
    r"|(?<!\band)(?<!\balso)\s(?=how (?:do|can|should) (?:i|we)\b)",
    re.IGNORECASE,
)
_FURTHER = re.compile(r",? and (?=(?:then|which|can|does|is)\b)")
"""Begins another part too, unless a fact is asked for, which it then only describes."""
_JOINER = re.compile(r"\A(?:and|also),? ", re.IGNORECASE)


def form_of(question: str) -> Form:
    asked = _plain(question)
    for form, cue in _CUES.items():
        if re.search(cue, asked) and not (form == "comparison" and _WANTS_ONE.match(asked)):
            return form
    # What is typed as into a search box gets what a search would show: the text around the fact.
    is_search = question.islower() and not asked.endswith("?")
    is_keywords = not _ASKS_FOR_A_FACT.search(asked) and not asked.endswith(("?", "\uff1f"))
    if _ASKS_FOR_A_REASON.search(asked) and not is_search:
        return "reason"
    return "overview" if is_search or is_keywords else "fact"


def needs_a_conclusion(question: str) -> bool:
    """Says whether it asks for a yes or no about two things, which no quotation gives."""
    return bool(re.search(_OF_TWO, _plain(question)))


def may_answer(question: str, span: str) -> bool:
    """Says no to a date where a place is asked for, which "born" often makes a reader choose."""
    return not (_WANTS_A_PLACE.match(question) and _DATE.fullmatch(span.strip("(), ")))


def asks_of_the_past(question: str) -> bool:
    return bool(_PAST.search(question))


def clauses(message: str) -> list[tuple[str, bool]]:
    """Cuts the message into sentences and questions, and says of each whether it asks."""
    starts = {0, *sentence_starts(message), *(match.end() for match in _BREAK.finditer(message))}
    found = [message[start:end] for start, end in pairwise([*sorted(starts), len(message)])]
    return [(clause, _asks(clause.strip())) for clause in found]


def parts_of(question: str) -> list[str]:
    """Splits a question that asks two things or more. Other text stays with the part before it."""
    parts, has_asked = [""], False
    for clause, asks in clauses(question):
        goes_on = parts[-1].rstrip().endswith(".") and not _OPENING.match(clause)  # "Rev. Lind?"
        if asks and has_asked and not goes_on:
            parts.append("")
        parts[-1] += clause
        has_asked |= asks
    return [each for part in parts for each in _further(_JOINER.sub("", part).strip(", \n"))]


def require_few_parts(question: str) -> None:
    if (count := len(parts_of(question))) > MAX_PARTS:
        raise InputError(
            f"the message asks {count} questions, and an answer covers up to {MAX_PARTS}; "
            "ask them separately"
        )


def asking_part(message: str, fits: Callable[[str], bool]) -> str:
    """Returns the sentences of a long message that ask, and raises unless they fit a reader."""
    found = clauses(message)
    places = [n for n, (_, asks) in enumerate(found) if asks] or [len(found) - 1]
    asked = " ".join(word for n in places for word in found[n][0].split())
    if not (asked and fits(asked)):
        raise InputError(
            "the question is too long for the reader, which takes about 100 words; ask it in a "
            "shorter sentence of its own, or in the mode context"
        )
    with_subject = " ".join([*found[places[0] - 1][0].split(), asked])
    leans_back = places[0] and not POINTERS.isdisjoint(words(asked))
    return with_subject if leans_back and fits(with_subject) else asked


def _plain(question: str) -> str:
    return " ".join(question.lower().replace("\u2019", "'").split())


def _further(part: str) -> list[str]:
    pieces = _FURTHER.split(part)
    are_whole = all(len(piece.split()) > 3 for piece in pieces)
    return pieces if pieces[1:] and are_whole and form_of(part) != "fact" else [part]


def _asks(clause: str) -> bool:
    """Says no to "Any ideas?" and "Can you help?", and to the "How" of "How and why...?"."""
    is_long = len(clause.split()) > 2
    if not clause.endswith(("?", "\uff1f")):
        return is_long and bool(_OPENING.match(clause))
    is_polite = re.search(r"\byou\b", clause, re.IGNORECASE)
    return bool(re.search(_QUESTION_WORD, clause, re.IGNORECASE)) or (is_long and not is_polite)


def wants_sentences(history: Sequence[Message]) -> bool:
    system = " ".join(message.content for message in history if message.role == "system")
    return bool(_WANTS_SENTENCES.search(system)) and not _WANTS_BREVITY.search(system)
