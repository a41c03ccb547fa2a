"""Rewrites a follow-up so that it stands alone, and says which earlier turns it leans on."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import groupby, pairwise

from lorakiln.queries.small_talk import without_greeting
from lorakiln.queries.subjects import is_function_word, is_predicate, subject_of
from lorakiln.schemas.asking import Message
from lorakiln.text.english import POINTERS, content_words
from lorakiln.text.sentences import words

_TURNS = 8
_CHARACTERS = 300
"""A longer turn is cut, and a longer question is taken to stand alone."""
_BACKGROUND_CHARACTERS = 600
"""The turns share these, since the ranker reads them again with each segment."""
_PRONOUN = re.compile(r"(?<![\w`/.-])(?:its?|he|him|his|she|her|they|them|their)(?![\w`/-])")
_OWNING = ("its", "his", "their")
_POINTS_AT_NOTHING = re.compile(
    r"\b(?:is|are|was|were) there\b|\bthere(?:'s| is| are| was| were)\b"
    r"|\bit (?:takes?|costs?|means?|possible|safe|true|ok|okay|necessary|allowed|better)\b"
    r"(?=.{0,300}\b(?:to|that|if) (?!be\b)\w)",
    re.IGNORECASE,
)
_CLAUSE_END = re.compile(r"[,.;?]\s|\b(?:and|but|if|when|because|before|after|until|while)\b")
_SAME_FOR = re.compile(r"(?:and )?(?:(?:what|how) about|and) (.+?)\W*", re.IGNORECASE)
_ANSWER_WORDS = 8
_LEAD = r"(?:(?:and|but|so),? )?"
_ASKS = re.compile(rf"{_LEAD}(?:wh(?:om?|at|ich|en|ere|y)|how)\b", re.IGNORECASE)
_JOINED = re.compile(rf"^and,? (?={_ASKS.pattern})", re.IGNORECASE)
_WHY = re.compile(
    rf"{_LEAD}(?:why\b|how come\b|(?:what for|how so|(?:for what|what.{{2,3}} the) reason)\W*$)",
    re.I,
)
_NEED = {"need", "needed", "necessary", "required", "s", "though"}
"""These add nothing to a "Why?"."""
_ELLIPSIS = re.compile(
    rf"{_LEAD}((?:\w+ )?(?:when|where|whom)|how(?: (?!many|much)\w+)?)\W*", re.IGNORECASE
)
_EARLIER = re.compile(
    r"(?:(?P<asking>(?:wh(?:om?|en|ere|y)|(?:what|which|how)(?: \w+){0,2}?) )?"
    r"(?P<verb>(?:is|are|was|were|do|does|did|has|have|can|must|should|will|may)(?:n't)?) "
    r"|(?P<bare>who|how to) )(?P<rest>[\w`].*?)[?.!\s]*",
    re.IGNORECASE,
)


def standalone(question: str, history: Sequence[Message]) -> str:
    """Replaces a follow-up's pronoun by what it stands for, or completes a bare "Why?"."""
    referents = _Referents()
    for first, second in pairwise([*_turns(history), Message("user", "")]):
        if first.role == "user":
            answer = second.content if second.role == "assistant" else ""
            referents.learn(without_greeting(first.content), answer)
    return referents.resolve(question) if len(question) <= _CHARACTERS else question


def background(
    question: str,
    history: Sequence[Message],
    keeps_to: Callable[[str, str], bool] = lambda question, before: True,
) -> str:
    """Returns the turns since the last standalone question, or nothing if this is one.

    Of a whole question that may be either, `keeps_to` says whether it follows the turns before it.
    """
    if not _may_lean(question):
        return ""
    said: list[str] = []

    def joined() -> str:
        return " ".join(turn[: _BACKGROUND_CHARACTERS // len(said)] for turn in said)

    def leans(asked: str) -> bool:
        if not (said and _may_lean(asked)):
            return False
        return not is_whole(asked) or keeps_to(asked, joined())

    for message in _turns(history):
        if message.role == "user" and not leans(message.content):
            said.clear()
        said.extend(filter(None, [message.content]))
    return joined() if leans(question) else ""


def is_whole(question: str) -> bool:
    """Says whether the question could be asked with nothing before it, however short it is."""
    rest = _POINTS_AT_NOTHING.sub("", _JOINED.sub("", question))
    said = words(rest)
    is_fragment = len(said) <= 2 and said[:1] in (["how"], ["what"], ["which"])
    if is_fragment or _asking(question) or _goes_on(said) or not content_words(rest):
        return False
    if (pointer := next((word for word in said if word in POINTERS), None)) is None:
        return True
    # In "the firm that built it" and "Where does the hut get its power?" it points no further.
    before, after = said[: (n := said.index(pointer))], said[n + 1 :]
    own = subject_of(" ".join(before))
    if not (own and own.is_definite and after):
        return False
    return pointer in _OWNING or not is_function_word(before[-1])


def asks_why(question: str) -> bool:
    return bool(_WHY.match(question))


def _turns(history: Sequence[Message]) -> list[Message]:
    latest = [each for each in history if each.role != "system"][-_TURNS:]
    return [Message(each.role, each.content.strip()[:_CHARACTERS]) for each in latest]


def _may_lean(question: str) -> bool:
    rest, has_own_subject = _POINTS_AT_NOTHING.subn("", question)
    said = words(rest)
    # "What is Mars?" is short too, but names its subject.
    names = any(word[0].isupper() for word in question.split()[1:])
    is_bare = (
        ("?" in question or _ASKS.match(question))
        and len(content_words(question)) < (1 if has_own_subject else 2)
        and not names
    )
    return bool(_goes_on(said) or is_bare or _asking(question) or not POINTERS.isdisjoint(said))


def _goes_on(said: list[str]) -> bool:
    return said[:1] == ["and"] or said[1:2] == ["about"]


def _asking(question: str) -> str | None:
    """Returns the words that ask, if they are all that the question has, as in "Why is that?"."""
    if why := _WHY.match(question):
        rest = (word for word in words(question[why.end() :]) if word not in _NEED)
        return "why" if all(map(is_function_word, rest)) else None
    ellipsis = _ELLIPSIS.fullmatch(question)
    return ellipsis[1] if ellipsis else None


def _completed(asking: str, earlier: str, answer: str) -> str | None:
    """Puts words such as "Why" or "How often" before the clause of the earlier question."""
    parts = _EARLIER.fullmatch(re.sub(r"^(\w+)['\u2019]s\b", r"\1 is", earlier))
    if (
        not parts
        or (own := parts["asking"] or parts["bare"] or "").lower().strip() == asking.lower()
    ):
        return None
    rest, verb = parts["rest"], (parts["verb"] or "").lower()
    if re.match(r"wh(?:o|at|ich)", own, re.IGNORECASE):  # its answer is a part of the clause
        is_subject = not verb or is_predicate(rest.split()[0])
        if not (answer or (verb and not is_subject)):
            return None
        rest = f"{answer} {rest}" if is_subject else f"{rest} {answer}"
    return " ".join(f"{asking.capitalize()} {verb} {rest}".split()) + "?"


def _pronoun(question: str) -> re.Match[str] | None:
    """Returns the first pronoun, unless it stands for nothing or for something in the question."""
    masked = _POINTS_AT_NOTHING.sub(lambda match: " " * len(match[0]), question)
    if not (found := _PRONOUN.search(masked[:1].lower() + masked[1:])):
        return None
    before = question[: found.start()]
    if not ((own := subject_of(before)) and own.is_definite):
        return found
    between = before.lower().partition(own.text.lower())[2]
    return None if found[0] in _OWNING or _CLAUSE_END.search(between) else found


@dataclass
class _Referents:
    """Holds what each pronoun would stand for, after some turns."""

    question: str = ""
    answer: str = ""
    thing: str = ""
    things: str = ""
    person: str = ""

    def resolve(self, question: str) -> str:
        if found := _pronoun(question):
            word, after = found[0], question[found.end() :]
            if not (referent := getattr(self, _kind(word))):
                return question
            following = words(after)[:1]
            owns = word in _OWNING or (word == "her" and not all(map(is_function_word, following)))
            if owns:
                referent += "'" if word == "their" and referent.endswith("s") else "'s"
            after = re.sub(
                r"\A['\u2019](s|re)\b", lambda m: " is" if m[1] == "s" else " are", after
            )
            return question[: found.start()] + referent + after
        if asking := _asking(question):
            return _completed(asking, self.question, self.answer) or question
        other, earlier = _SAME_FOR.fullmatch(question), subject_of(self.question)
        own = other and subject_of(other[1])
        if other and own and own.text == other[1] and earlier and earlier.text in self.question:
            return self.question.replace(earlier.text, own.text, 1)
        return question

    def learn(self, question: str, answer: str) -> None:
        used = _kind(found[0]) if (found := _pronoun(question)) else ""
        self.question = asked = self.resolve(question)
        subject, said = subject_of(asked), words(asked)
        topic = subject.text if subject else ""
        short = answer.rstrip(".") if len(answer.split()) <= _ANSWER_WORDS else ""
        self.answer = short
        if used != "person":
            asks_who = not {"who", "whom"}.isdisjoint(said)
            is_about_a_name = subject and subject.is_name
            if asks_who and not (is_about_a_name and is_function_word(said[1])):
                self.person = _new_name(answer, asked) or short or self.person
            elif is_about_a_name or not self.person:
                self.person = topic or self.person
        if not used:
            # After "What are the risks?", "it" is still what has those risks.
            is_plural = said[:2] in (["what", "are"], ["what", "were"]) and topic.endswith("s")
            self.thing = (is_plural and self.thing) or topic or short or self.thing
            plurals = [each for each in (topic, short) if each.endswith("s")]
            self.things = plurals[0] if plurals else self.thing


def _kind(pronoun: str) -> str:
    return "thing" if pronoun[0] == "i" else "things" if pronoun[0] == "t" else "person"


def _new_name(answer: str, question: str) -> str:
    """Returns the answer's first run of capitalised words that the question doesn't have."""
    known = set(words(question))

    def is_new(word: str) -> bool:
        return word[0].isupper() and not is_function_word(word) and word.lower() not in known

    runs = groupby(re.findall(r"[\w'-]+|[,;]", answer), is_new)
    return next((" ".join(run) for is_name, run in runs if is_name), "")
