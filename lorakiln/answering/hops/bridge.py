"""Answers in hops by a plain bridge: what one hop finds goes into the next one's query."""

from collections.abc import Generator, Sequence
from dataclasses import dataclass, replace

from lorakiln.answering.hops.disagreement import compared
from lorakiln.answering.hops.steps import Step, Steps, Trail, used
from lorakiln.answering.modes import ModeOptions, ModeResult, Query
from lorakiln.answering.snapshot import SnapshotView
from lorakiln.queries.nesting import Nesting, nestings
from lorakiln.schemas.asking import DOUBT, UNSURE, Mode
from lorakiln.schemas.records import Hit
from lorakiln.text.english import content_words, locate

MAX_NAME_WORDS = 10
NESTINGS_TRIED = 2


@dataclass(frozen=True)
class Bridge:
    view: SnapshotView
    options: ModeOptions
    mode: Mode
    """This is `auto`, or `iterative`, in which adapters answer every hop that has one."""

    def answer(self, query: Query) -> Steps:
        trail, current, is_titled = Trail(), query, False
        while len(trail.results) + 1 < self.view.settings.max_hops and not current.correction:
            if not (crossed := (yield from self._cross(current, trail))):
                break
            current, is_titled = crossed
        result = yield self._step(current)
        if trail.results and not (is_titled or result.citations):  # the bridge led nowhere
            for each in (result, *(each for _, each in trail.results)):
                trail.drop(each)
            trail.results.clear()
            result = yield self._step(current := query)
        if self.mode == "auto":
            result = yield from compared(self.view, current, result)
        trail.add(current.question, result)
        if self.mode == "iterative" and not (trail.results[1:] or result.citations):
            yield from self._follow_a_title(query, trail)
        return trail.joined()

    def _step(self, query: Query, is_bridge: bool = False) -> Step:
        if self.mode == "iterative" and query.hits and query.hits[0].adapter:
            return Step("parametric", query)
        # Most questions turn out to need no bridge, and reading finds that out soonest.
        return Step("reader" if is_bridge and self.view.has_reader else "auto", query)

    def _cross(
        self, query: Query, trail: Trail
    ) -> Generator[Step, ModeResult, tuple[Query, bool] | None]:
        """Puts a name in the place of a phrase. Also says whether it is a passage's title."""
        for nesting in nestings(query.question)[:NESTINGS_TRIED]:
            # A system message is about the form of the last answer, and this must be a name.
            turns = [each for each in query.history if each.role != "system"]
            inner = self._retrieved(replace(query, history=turns), nesting.question)
            result = yield self._step(inner, is_bridge=True)
            if name := _name(result, nesting):
                outer = self._retrieved(query, nesting.resolved(name))
                titled = _titled(outer.hits, name, nesting)
                seen = {result.hits[each.source].passage for each in result.citations}
                naming = [h for h in outer.hits if seen and locate(name, h.passage.text)]
                if outer.correction or titled or any(hit.passage not in seen for hit in naming):
                    trail.add(inner.question, result)
                    return replace(outer, hits=titled or naming), bool(titled)
            trail.drop(result)
        return None

    def _follow_a_title(self, query: Query, trail: Trail) -> Generator[Step, ModeResult]:
        """After an answer in doubt, asks a passage whose title the first one names."""
        ((_, first),) = trail.results
        if self.view.settings.max_hops < 2 or not (places := used(first)):
            return
        passage = first.hits[places[0]].passage
        wider = self._retrieved(query, f"{query.question} {first.reply.text.removeprefix(DOUBT)}")
        named = [
            hit
            for hit in wider.hits
            if _subject(hit) != _subject(first.hits[places[0]])
            and (
                locate(_subject(hit), passage.text)
                or locate(_subject(first.hits[places[0]]), hit.passage.text)
            )
        ]
        if named:
            second = yield self._step(replace(query, hits=named[:1]))
            if second.confidence > first.confidence:
                trail.add(wider.question, second)
            else:
                trail.drop(second)

    def _retrieved(self, query: Query, question: str) -> Query:
        return self.view.retrieve(question, self.options.k, query.filter, query.history)


def _name(result: ModeResult, nesting: Nesting) -> str | None:
    """Returns the answer, if it is short enough for a name and tells more than the phrase did."""
    name = result.reply.text.removesuffix(UNSURE).strip(" .")
    is_new = set(content_words(name)) - set(content_words(nesting.phrase))
    is_name = len(name.split()) <= MAX_NAME_WORDS and not name.startswith(DOUBT.strip())
    return name if is_new and is_name and not (result.abstained or result.reply.truncated) else None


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
