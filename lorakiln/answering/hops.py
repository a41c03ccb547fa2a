"""Answers in hops by a plain bridge: what one hop finds goes into the next one's query."""

from collections.abc import Callable, Generator, Sequence
from dataclasses import replace
from typing import Any

from lorakiln.answering.candidate import Candidate, HitUse
from lorakiln.answering.driver import Action, Retrieve, Steps
from lorakiln.answering.render import claim, worded
from lorakiln.answering.request import Query
from lorakiln.answering.snapshot import SnapshotView
from lorakiln.queries.nesting import Nesting, nestings
from lorakiln.schemas.records import Hit
from lorakiln.schemas.results import Citation, Hop
from lorakiln.text.english import content_words, locate

MAX_NAME_WORDS = 10
NESTINGS_TRIED = 2

Answerer = Callable[[SnapshotView, Query], Steps]
Leg = tuple[Query, Candidate]
"""One hop's query, and what was found for it."""


def bridged(
    view: SnapshotView, query: Query, answer: Answerer, look_up: Answerer
) -> Generator[Action, Any, list[Leg]]:
    """Looks up the names that the question describes, and then answers it with those names.

    Returns no legs if it describes none, or if they lead nowhere.
    """
    legs: list[Leg] = []
    current, is_titled = query, False
    while len(legs) + 1 < view.settings.max_hops and not current.correction:
        if not (crossed := (yield from _cross(view, current, look_up))):
            break
        leg, current, is_titled = crossed
        legs.append(leg)
    if not legs:
        return []
    found = yield from answer(view, current)
    return [*legs, (current, found)] if is_titled or found.supported else []


def _cross(
    view: SnapshotView, query: Query, look_up: Answerer
) -> Generator[Action, Any, tuple[Leg, Query, bool] | None]:
    """Puts a name in the place of a phrase. Also says whether that is a passage's title."""
    for nesting in nestings(query.question)[:NESTINGS_TRIED]:
        # A system message is about the form of the last answer, and this one must be a name.
        turns = [each for each in query.history if each.role != "system"]
        inner = yield Retrieve(replace(query, question=nesting.question, asked="", history=turns))
        found = yield from look_up(view, inner)
        if name := _name(found, nesting):
            outer = yield Retrieve(replace(query, question=nesting.resolved(name), asked=""))
            titled = _titled(outer.hits, name, nesting)
            seen = {found.hits[each.source].passage for each in found.citations}
            naming = [hit for hit in outer.hits if seen and locate(name, hit.passage.text)]
            if outer.correction or titled or any(hit.passage not in seen for hit in naming):
                return (inner, found), replace(outer, hits=titled or naming), bool(titled)
    return None


def by_title(
    view: SnapshotView, query: Query, first: Candidate, answer: Answerer
) -> Generator[Action, Any, list[Leg]]:
    """After an answer in doubt, asks a passage whose title its own names, or the reverse."""
    if not first.sources:
        return []
    known = first.hits[first.sources[0]]
    wider = yield Retrieve(replace(query, question=f"{query.question} {claim(first)}"))
    for hit in (hit for hit in wider.hits if _subject(hit) != _subject(known)):
        if locate(_subject(hit), known.passage.text) or locate(_subject(known), hit.passage.text):
            second = yield from answer(view, replace(query, hits=[hit]))
            return [(wider, second)] if second.confidence > first.confidence else []
    return []


def joined(legs: Sequence[Leg]) -> Candidate:
    """Returns the last leg's answer with the sources of all. It is supported only if each is."""
    places: dict[tuple[str, int], int] = {}
    hits: dict[int, Hit] = {}
    uses: dict[int, HitUse] = {}
    hops, evidence = list[Hop](), list[Citation]()
    for query, found in legs:
        passages = (hit.passage for hit in found.hits)
        own = [places.setdefault((p.document, p.position), len(places)) for p in passages]
        for n, hit, use in zip(own, found.hits, found.uses, strict=True):
            hits.setdefault(n, hit)
            uses[n] = _both(uses.get(n, use), use)
        cited = [replace(each, source=own[each.source]) for each in found.evidence]
        evidence = evidence + cited if found.supported else cited
        hops.append(Hop(query.question, worded(found), [own[n] for n in found.sources]))
    last = legs[-1][1]
    is_undermined = last.supported and not all(found.supported for _, found in legs)
    return replace(
        last,
        verdict="unsupported" if is_undermined else last.verdict,
        hits=[*hits.values()],
        uses=[*uses.values()],
        evidence=list(dict.fromkeys(evidence)),
        confidence=min(found.confidence for _, found in legs),
        hops=hops if len(hops) > 1 else [],
    )


def _both(first: HitUse, second: HitUse) -> HitUse:
    if "unused" in (first.route, second.route):
        return second if first.route == "unused" else first
    route = first.route if first.route == second.route else "both"
    return HitUse(route, second.reason, max(first.weight, second.weight))


def _name(found: Candidate, nesting: Nesting) -> str | None:
    """Returns the answer, if it is short enough for a name and tells more than the phrase did."""
    name = found.text.strip(" .")
    is_new = set(content_words(name)) - set(content_words(nesting.phrase))
    is_name = len(name.split()) <= MAX_NAME_WORDS and not found.truncated
    return name if is_new and is_name and found.verdict != "nearest" else None


def _titled(hits: Sequence[Hit], name: str, nesting: Nesting) -> list[Hit]:
    """Returns the hits whose titles are most like the name, and more so than like the phrase."""

    def likeness(hit: Hit, text: str) -> float:
        """Returns the share of the title's words that the text has."""
        title = set(content_words(_subject(hit)))
        return len(title.intersection(content_words(text))) / max(1, len(title))

    def fits(hit: Hit) -> bool:
        has_name = set(content_words(name)) <= set(content_words(_subject(hit)))
        return (has_name or likeness(hit, name) >= 0.5) and likeness(hit, nesting.phrase) < 1

    best = max((likeness(hit, name) for hit in hits if fits(hit)), default=0)
    return [hit for hit in hits if fits(hit) and likeness(hit, name) == best]


def _subject(hit: Hit) -> str:
    """Returns its last heading, without a qualifier such as "(film)"."""
    return hit.passage.title.rpartition(" > ")[2].partition(" (")[0]
