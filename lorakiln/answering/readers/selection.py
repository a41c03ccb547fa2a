"""Chooses, from a passage's scored pieces, those that make a whole answer of a given form."""

import re
from collections.abc import Iterable, Sequence
from itertools import accumulate, pairwise, takewhile

from lorakiln.answering.readers.context import Piece, one_line_an_item
from lorakiln.queries.forms import Form
from lorakiln.text.english import stems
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
"""An answer takes pieces until it has so many words, of those within so much of the best."""
_LISTED_WORDS = 120
COMMAND_BONUS = 1.5
POINTER_PENALTY = 99
"""Puts last a piece that only points to another, such as a table's header."""
_LABEL = re.compile(r"^\*\*[^*\n]+\*\*$(?!\n.)", re.MULTILINE)
"""Matches a paragraph in bold. Those of one section name its parts, as a list's items would."""


def select(form: Form, scores: dict[Piece, float], around: Sequence[Piece]) -> list[Piece]:
    """Returns the pieces of the answer, in the order of `around`, which has all the scored."""

    def score(piece: Piece) -> float:
        only_points = piece.segment.kind == "header" or piece.text.startswith("See ")
        bonus = COMMAND_BONUS if form == "steps" and _instructs(piece) else 0
        return scores[piece] + bonus - (POINTER_PENALTY if only_points else 0)

    best, *rest = sorted(scores, key=score, reverse=True)
    section = [each for each in scores if each.heading == best.heading]
    if form == "steps" and not any(map(_instructs, section)):
        return completed(section, around)  # steps in prose have nothing that marks their end
    most_words, within = _ROOM[form]
    chosen, place = {best}, around.index(best)
    for each in rest:
        has_room = sum(length(piece.prose) for piece in chosen) < most_words
        is_on_it = each in section or form == "comparison"
        if has_room and is_on_it and score(each) > score(best) - within:
            chosen.add(each)
    if form != "fact" and place and best.leans_back:
        chosen.add(around[place - 1])
    if form == "steps" and not any(each.segment.kind in ("code", "list") for each in chosen):
        later = (p for p in around[place + 1 : place + 4] if p.about == best.about)
        chosen.update([p for p in later if p.segment.kind in ("code", "list")][:1])
    for each in [*chosen]:
        if form == "list" or (form == "steps" and each.segment.kind == "list"):
            chosen.update(whole_list(each, around))
    return completed(chosen, around)


def completed(chosen: Iterable[Piece], around: Sequence[Piece]) -> list[Piece]:
    """Adds each row's header, and to each lead-in what it leads to."""
    whole = set(chosen)
    for each, following in pairwise(around):
        if each in whole and each.text.endswith(":"):
            whole.update(whole_list(following, around))
    headers = {
        each.header.text: each.header for each in around[::-1] if each in whole and each.header
    }
    return [p for p in around if p in headers.values() or (p in whole and p.text not in headers)]


def whole_list(piece: Piece, around: Sequence[Piece]) -> list[Piece]:
    """Returns the list or table that the piece is in, with its lead-in, across passages too."""

    def goes_on(before: Piece, after: Piece) -> bool:
        is_one_section = before.passage.title == after.passage.title
        is_led_to = before.is_listing or before.text.endswith(":")
        return is_one_section and is_led_to and after.is_item

    first = last = around.index(piece)
    while first and goes_on(around[first - 1], around[first]):
        first -= 1
    while last + 1 < len(around) and goes_on(around[last], around[last + 1]):
        last += 1
    return list(around[first : last + 1])


def list_asked_for(question: str, piece: Piece, start: int, around: Sequence[Piece]) -> list[Piece]:
    """Returns the whole list that a span is in, unless the question singles out the span's line."""
    text, whole = one_line_an_item(piece.passage.text), whole_list(piece, around)
    line_start = text.rfind("\n", 0, start) + 1
    line = text[line_start:].partition("\n")[0]
    if text[start].isdigit() and text[line_start:start].rstrip("` ").endswith(":"):
        return []  # the value of a named setting
    if _LABEL.fullmatch(line):
        whole = [p for p in around if p.about == piece.about and _LABEL.search(p.text)]
    elif not any(each.is_listing for each in whole):
        if ":\n\n" not in piece.text or piece.segment.kind != "sentence":
            return []
        # The items are paragraphs, and nothing marks the last of them.
        section = list(takewhile(lambda p: p.about == piece.about, around[around.index(piece) :]))
        sizes = accumulate((length(each.text) for each in section), initial=0)
        whole = [each for each, size in zip(section, sizes, strict=False) if size < _LISTED_WORDS]
    lines = (each for p in whole for each in one_line_an_item(p.text).splitlines())
    lead_in, *items = [stems(each) for each in lines if each.strip()] or [set()]
    telling = (stems(question) & stems(line)) - stems(piece.about) - lead_in
    is_singled_out = any(2 * sum(stem in item for item in items) <= len(items) for stem in telling)
    return whole if items and not is_singled_out else []


def twins(answer: str, cited: Sequence[Piece], around: Sequence[Piece]) -> list[Piece]:
    """Returns the pieces of other sections that say the same with another value.

    Those may be two versions, or two cases, which a bare value would hide.
    """
    text, said = cited[0].text, stems(answer)
    line = next((each for each in text.splitlines() if answer in each), text)
    frame = stems(line) - said

    def is_twin(piece: Piece) -> bool:
        lines = map(stems, piece.text.splitlines())
        return any(frame < own and not said <= own and len(own - frame) <= 2 for own in lines)

    return [p for p in around if len(frame) > 1 and p.about != cited[0].about and is_twin(p)]


def other_sides(question: str, chosen: Sequence[Piece], scores: dict[Piece, float]) -> list[Piece]:
    """Returns the best piece for each of the question's words that the chosen ones lack."""

    def words_of(piece: Piece) -> set[str]:
        return stems(f"{piece.about} {piece.text}")

    missing, added = stems(question).difference(*map(words_of, chosen)), list[Piece]()
    for piece in sorted(scores, key=scores.__getitem__, reverse=True):
        if missing & words_of(piece) and len(added) < 2:
            missing -= words_of(piece)
            added.append(piece)
    return added


def _instructs(piece: Piece) -> bool:
    return piece.segment.kind in ("code", "list") or "`" in piece.text
