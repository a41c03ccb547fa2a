"""Finds the phrase of a question that describes someone, or something, in place of a name.

In "Where was the director of Tide born?" that is "the director of Tide". The rules are English.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from lorakiln.text.english import content_words

MAX_CHARACTERS = 400
_PERSON = (
    r"(?:\w{2,}(?:er|or|ist|ian|ant|ent)|(?:step|grand)?(?:son|child|mom|dad)|wife|husband|spouse"
    r"|sibling|uncle|aunt|cousin|\w+-in-law|\w*m[ae]n|person|actress|architect|chief|head|boss|coach"
    r"|captain|king|queen|ceo|chair|host|star|heir|lead|cook|pilot|apprentice|deputy)"
)
_NO_PERSON = (
    r"(?:\w*(?:ment|meter|center|water)|number|order|colou?r|percent|extent|power|matter|remainder"
    r"|quarter|other|list|content|\w+ponent|event|factor|border|behaviou?r|character|chapter)"
)
_THING = r"(?:birthplace|hometown|capital|subsidiary|sequel|headquarters|source)"
_ROLE = rf"(?!{_NO_PERSON}\b)(?P<head>{_PERSON}|{_THING})"
_OF = re.compile(rf"\b[Tt]he (?:[a-z-]+ )??{_ROLE} of ")
_POSSESSIVE = re.compile(rf"['\u2019]s (?:[a-z-]+ )??{_ROLE}(?![\w-])")
_RELATIVE = re.compile(
    r"\b[Tt]h(?:e|is) (?:(?!of )[\w-]+ ){0,3}?(?P<head>[a-z-]+) (?:(?:in|at|on|for|by) )?"
    r"(?P<pronoun>who|whom|whose|that|which|where) "
)
_WORD = r"""["(\u201c']*(?:[^\W_a-z]|&)[^\s?]*"""
"""Matches a word that doesn't begin in lower case."""
_NAME = re.compile(
    rf"(?<!\S){_WORD}(?: (?:(?:of|the|and|an?|de|la|da|von|van|under|on) ){{0,2}}{_WORD})*"
)
_OWNER = re.compile(rf"(?:\b[Tt]he (?:(?!of )[\w-]+ ){{0,2}}(?!of )[\w-]+|{_NAME.pattern})$")
_ASKS = re.compile(r"\b(?:what|which|who|whom|whose|when|where|why|how)\b", re.IGNORECASE)
_NEXT_CLAUSE = re.compile(r" (?:is|was|are|were|has|had|can|what|which|who|whom|when|where|how)\b")
_VERB_FOLLOWS = re.compile(
    r"(?:\b(?:do|does|did|can|will|that)|^(?!wh(?:at|o|ich) (?:is|was)).*\b(?:is|was|has)) $", re.I
)
_LAST_VERB = re.compile(r" \S+(?: (?:in|at|on|to|for|from|with|by|up))?$")
_NAMING = {"name", "called", "named"}


@dataclass(frozen=True)
class Nesting:
    before: str
    phrase: str
    after: str
    is_person: bool

    @property
    def question(self) -> str:
        return f"{'Who' if self.is_person else 'What'} is {re.sub('^The', 'the', self.phrase)}?"

    def resolved(self, name: str) -> str:
        return f"{self.before}{name}{self.after}"


def nestings(question: str) -> list[Nesting]:
    """Returns the phrases around which something is still asked, the shortest first."""
    asked = " ".join(question.split())
    found = []
    for start, end, is_person in (
        _phrases(asked.rstrip("?. ")) if len(asked) < MAX_CHARACTERS else ()
    ):
        rest = f"{asked[:start]} {asked[end:]}"
        is_asked = set(content_words(rest)) - _NAMING or rest.lower().startswith("where")
        if is_asked and _ASKS.search(rest):
            found.append(Nesting(asked[:start], asked[start:end], asked[end:], is_person))
    return sorted(found, key=lambda each: len(each.phrase))


def _phrases(asked: str) -> Iterator[tuple[int, int, bool]]:
    for match in _OF.finditer(asked):
        if _RELATIVE.match(asked, match.end()):  # that phrase comes first
            continue
        stop = _NEXT_CLAUSE.search(asked, match.end())
        limit = stop.start() if stop else len(asked)
        name = _NAME.search(asked, match.end(), limit)
        end = name.end() if name else limit if stop else _before_its_verb(asked, match)
        yield match.start(), end, _is_person(match)
    for match in _POSSESSIVE.finditer(asked):
        if owner := _OWNER.search(asked, 1, match.start()):
            yield owner.start(), match.end(), _is_person(match)
    for match in _RELATIVE.finditer(asked):
        end = _before_its_verb(asked, match)
        if not _ASKS.search(asked, 0, match.start()):  # the question word comes after the phrase
            name = _NAME.search(asked, match.end())
            end = name.end() if name else match.end()
        yield match.start(), end, match["pronoun"] in ("who", "whom") or _is_person(match)


def _before_its_verb(asked: str, match: re.Match[str]) -> int:
    """Returns where a phrase ends that runs to the end, or else to a verb such as "born"."""
    verb = _VERB_FOLLOWS.search(asked[: match.start()]) and _LAST_VERB.search(asked, match.end())
    return verb.start() if verb else len(asked)


def _is_person(match: re.Match[str]) -> bool:
    return bool(re.fullmatch(rf"(?!{_NO_PERSON}$){_PERSON}", match["head"]))
