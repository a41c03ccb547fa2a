"""The modes. Each is a generator that yields the driver's actions, and returns a `Candidate`."""

import pkgutil
from collections.abc import Callable
from dataclasses import replace
from operator import attrgetter
from typing import NamedTuple

from lorakiln.answering.candidate import OUTRANKED, Candidate, HitUse, unused
from lorakiln.answering.cascade import adapter_or_reader, read
from lorakiln.answering.citations import citation
from lorakiln.answering.disagreement import compared
from lorakiln.answering.driver import Generate, Load, Steps, generated
from lorakiln.answering.hops import Answerer, bridged, by_title, joined
from lorakiln.answering.own_words import checked, unless_contested
from lorakiln.answering.readers.extractive import ExtractiveReader
from lorakiln.answering.recital import own_words, recited
from lorakiln.answering.request import Query
from lorakiln.answering.snapshot import SnapshotView
from lorakiln.generation.request import GenerationRequest
from lorakiln.schemas.asking import Mode
from lorakiln.schemas.records import Hit

NEEDS_NO_HOP = 0.97
"""With this confidence in the reader's answer, `auto` looks up no name that it describes."""
STALE = 0.5
"""Multiplies the confidence of a correction whose document has changed or gone."""


def answer(view: SnapshotView, query: Query, mode: Answerer) -> Steps:
    """Answers in a mode, unless there is a correction, or no passage to answer from."""
    if query.correction:
        return (yield from _corrected(view, query, query.correction))
    if not query.hits and mode is not closed_book:
        return Candidate("", "uncovered", [], [])
    return (yield from mode(view, query))


def closed_book(view: SnapshotView, query: Query) -> Steps:
    return generated(query, query.prompt())


def context(view: SnapshotView, query: Query) -> Steps:
    texts = [hit.passage.titled for hit in query.hits] if query.texts is None else query.texts
    return generated(query, query.prompt(texts=texts))


def combine(view: SnapshotView, query: Query) -> Steps:
    request = query.prompt(query.hits, [hit.passage.titled for hit in query.hits])
    return generated(query, replace(request, strength=view.settings.combine_strength))


def parametric(view: SnapshotView, query: Query) -> Steps:
    """Answers from adapters alone: out of their recital if they can recite, or in their words."""
    if not query.hits[0].adapter:  # its neighbours' adapters would invent the answer
        return Candidate("", "not-baked", query.hits, list(map(unused, query.hits)))
    if recital_reader := _recital_reader(view):
        own = yield from own_words(query)
        if found := (yield from recited(recital_reader, query, own)):
            return unless_contested(query, found)
    else:
        own = yield from generated(query, query.prompt(query.hits))
    return checked(view, query, own) if view.settings.reader else own


def reader(view: SnapshotView, query: Query) -> Steps:
    return read(view, query, view.reader(extractive=True))


def auto(view: SnapshotView, query: Query) -> Steps:
    """Answers by an adapter or else by reading, in hops if need be, and looks for disagreement."""
    direct = yield from _auto_hop(view, query)
    is_settled = direct.is_by_adapter or direct.confidence >= NEEDS_NO_HOP
    is_sure = view.extractive and direct.supported and is_settled
    legs = [] if is_sure else (yield from bridged(view, query, _auto_hop, _look_up))
    *earlier, (last, found) = legs or [(query, direct)]
    found = yield from compared(view, last, found, _look_up)
    return joined([*earlier, (last, found)])


def iterative(view: SnapshotView, query: Query) -> Steps:
    """Answers in hops, each by its adapter if it has one."""
    if query.hits[0].adapter and view.settings.trigger != "bridge":
        triggered = pkgutil.resolve_name("lorakiln.experiments.triggers:triggered")
        return (yield from triggered(view, query))
    hop = _iterative_hop(_auto_hop)
    legs = yield from bridged(view, query, hop, _iterative_hop(_look_up))
    legs = legs or [(query, (yield from hop(view, query)))]
    (_, first), *later = legs
    if not (later or first.supported) and view.settings.max_hops > 1:
        legs += yield from by_title(view, query, first, hop)
    return joined(legs)


def retro(view: SnapshotView, query: Query) -> Steps:
    return pkgutil.resolve_name("lorakiln.experiments.retro.mode:retro")(view, query)


def _recital_reader(view: SnapshotView) -> ExtractiveReader | None:
    return view.extractive if view.snapshot.recipe.train.recites else None


ReaderOf = Callable[[SnapshotView], ExtractiveReader | None]


class Method(NamedTuple):
    answer: Answerer
    reader: ReaderOf | None = None
    """Gets the extractive reader that may see the question, and so bounds its size."""
    reads: bool = False
    """Whether a reader may see the hits. Such a mode needs their relevance, and doesn't stream."""
    retrieves: bool = True


MODES: dict[Mode, Method] = {
    "auto": Method(auto, attrgetter("extractive"), reads=True),
    "parametric": Method(parametric, _recital_reader),
    "reader": Method(reader, SnapshotView.load_extractive, reads=True),
    "context": Method(context),
    "combine": Method(combine),
    "closed-book": Method(closed_book, retrieves=False),
    "iterative": Method(iterative, attrgetter("extractive"), reads=True),
    "retro": Method(retro),
}


def _auto_hop(view: SnapshotView, query: Query) -> Steps:
    return answer(view, query, adapter_or_reader)


def _look_up(view: SnapshotView, query: Query) -> Steps:
    """Answers a side question. It mostly leads nowhere, and reading finds that out soonest."""
    return answer(view, query, reader if view.extractive else adapter_or_reader)


def _iterative_hop(if_unbaked: Answerer) -> Answerer:
    def hop(view: SnapshotView, query: Query) -> Steps:
        is_baked = query.hits and query.hits[0].adapter
        return answer(view, query, parametric) if is_baked else if_unbaked(view, query)

    return hop


def _corrected(view: SnapshotView, query: Query, correction: Hit) -> Steps:
    """Quotes the correction. Its route is `adapter` if its adapter says just the same."""
    passage, token_ends = correction.passage, view.token_ends
    use = HitUse("text", correction.why_unbaked)
    if correction.adapter and correction.adapter not in (yield Load([correction.adapter])):
        request = GenerationRequest(query.question, hits=[correction])
        (own,) = yield Generate([request], len(token_ends(passage.text)) + 1)
        if own.text == passage.text.strip():
            use = replace(use, route="adapter", weight=1.0)
    is_stale = correction.why_unbaked == "stale-correction"
    return Candidate(
        text=passage.text,
        verdict="guess" if is_stale else "supported",
        hits=[correction, *query.hits],
        uses=[use, *[OUTRANKED] * len(query.hits)],
        evidence=[citation(0, passage, 0, len(passage.text))],
        confidence=correction.score * STALE if is_stale else correction.score,
        token_ends=token_ends,
    )
