"""Chooses, from a passage's scored segments, those that make a whole answer of a given form."""

import re

from lorakiln.queries.forms import Form
from lorakiln.text.english import CODE, plain
from lorakiln.text.segments import Segment
from lorakiln.text.sentences import length

_ROOM: dict[Form, tuple[int, float]] = {
    "fact": (0, 0),
    "reason": (30, 3),
    "steps": (60, 2),
    "verdict": (40, 2),
    "comparison": (50, 6),
    "list": (70, 6),
    "overview": (50, 8),
}
"""An answer takes segments until it has so many words, of those within so much of the best."""
COMMAND_BONUS = 1.5
POINTER_PENALTY = 99
"""Puts last a segment that only points to another, such as a lead-in or a table's header."""
_LEANS_BACK = re.compile(r"(?:This|These|That|It|They|Instead|However|The (?:former|latter))\b")


def select(form: Form, question: str, text: str, scores: dict[Segment, float]) -> list[Segment]:
    """Returns the chosen segments in the passage's order, in which `scores` has them too."""

    def score(segment: Segment) -> float:
        said = segment.of(text)
        has_command = segment.kind in ("code", "list") or "`" in said
        only_points = segment.kind == "header" or said.endswith(":") or said.startswith("See ")
        bonus = COMMAND_BONUS if form == "steps" and has_command else 0
        return scores[segment] + bonus - (POINTER_PENALTY if only_points else 0)

    found, (most_words, within) = list(scores), _ROOM[form]
    best, *rest = sorted(found, key=score, reverse=True)
    chosen, place = {best}, found.index(best)
    for each in rest:
        has_room = sum(length(plain(s.of(text))) for s in chosen) < most_words
        if has_room and score(each) > score(best) - within:
            chosen.add(each)
    for code in CODE.findall(question) if form == "comparison" else ():  # both of its sides
        having = [each for each in (best, *rest) if code.strip("`") in each.of(text)]
        chosen.update(having[:1])
    if form != "fact" and place and _LEANS_BACK.match(best.of(text)):
        chosen.add(found[place - 1])
    if form == "steps" and not any(each.kind in ("code", "list") for each in chosen):
        chosen |= {each for each in found[place + 1 : place + 2] if each.kind in ("code", "list")}
    if form == "list" and any(each.kind == "row" for each in chosen):
        chosen |= {each for each in found if each.kind == "row"}
    if rows := [each for each in chosen if each.kind == "row"]:
        chosen.update([each for each in found if each.kind == "header" and each < min(rows)][-1:])
    return sorted(chosen)
