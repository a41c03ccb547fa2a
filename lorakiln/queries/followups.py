"""Rewrites a follow-up so that it stands alone, and says which earlier turns it leans on."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby, pairwise

from lorakiln.queries.small_talk import without_greeting
from lorakiln.queries.subjects import is_function_word, subject_of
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


def standalone(question: str, history: Sequence[Message]) -> str:
    """Replaces a follow-up's pronoun by what it stands for, or completes "What about X?"."""
    referents = _Referents()
    for first, second in pairwise([*_turns(history), Message("user", "")]):
        if first.role == "user":
            answer = second.content if second.role == "assistant" else ""
            referents.learn(without_greeting(first.content), answer)
    return referents.resolve(question) if len(question) <= _CHARACTERS else question


def background(question: str, history: Sequence[Message]) -> str:
    """Returns the turns since the last standalone question, or nothing if this is one."""
    said: list[str] = []
    leans = _leans(question)
    for message in reversed(_turns(history)):
        if not leans:
            break
        said.insert(0, message.content)
        leans = message.role == "assistant" or _leans(message.content)
    said = list(filter(None, said))
    return " ".join(turn[: _BACKGROUND_CHARACTERS // len(said)] for turn in said)


def _turns(history: Sequence[Message]) -> list[Message]:
    latest = [each for each in history if each.role != "system"][-_TURNS:]
    return [Message(each.role, each.content.strip()[:_CHARACTERS]) for each in latest]


def _leans(question: str) -> bool:
    rest, has_own_subject = _POINTS_AT_NOTHING.subn("", question)
    said = words(rest)
    goes_on = said[:1] == ["and"] or said[1:2] == ["about"]
    # "What is Mars?" is short too, but names its subject.
    names = any(word[0].isupper() for word in question.split()[1:])
    is_bare = (
        "?" in question
        and len(content_words(question)) < (1 if has_own_subject else 2)
        and not names
    )
    return goes_on or is_bare or not POINTERS.isdisjoint(said)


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
