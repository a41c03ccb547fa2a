"""The modes. Each is a generator that yields the driver's actions, and returns a `Candidate`."""

import pkgutil
from collections.abc import Callable
from dataclasses import replace
from operator import attrgetter
from typing import NamedTuple

from lorakiln.answering.candidate import OUTRANKED, Candidate, HitUse, unused
from lorakiln.answering.citations import citation
from lorakiln.answering.disagreement import compared
from lorakiln.answering.driver import Generate, Load, Read, Steps, generated
from lorakiln.answering.hops import Answerer, bridged, by_title, joined
from lorakiln.answering.readers.base import Reader
from lorakiln.answering.readers.extractive import ExtractiveReader
from lorakiln.answering.recital import own_words, recited
from lorakiln.answering.request import Query
from lorakiln.answering.snapshot import SnapshotView
from lorakiln.generation.request import GenerationRequest, close_hits
from lorakiln.queries.forms import form_of, parts_of
from lorakiln.schemas.asking import Mode, Why
from lorakiln.schemas.records import Hit
from lorakiln.text.english import content_words

ADAPTER_CONFIDENCE = 0.8
"""With this confidence in an adapter's recital, `auto` reads no stored text."""
DOUBTFUL_RELEVANCE = 1.5
"""Up to this multiple of `ask.min_relevance`, an answer without support becomes an abstention."""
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
    if not (view.snapshot.recipe.train.recites and view.extractive):
        return (yield from generated(query, query.prompt(query.hits)))
    own = yield from own_words(query)
    return (yield from recited(view, query, own, thorough=True)) or own


def reader(view: SnapshotView, query: Query) -> Steps:
    return _read(view, query, view.reader(extractive=True))


def auto(view: SnapshotView, query: Query) -> Steps:
    """Answers each hop by an adapter or else by reading, and looks for a passage that disagrees."""
    *earlier, (last, found) = yield from bridged(view, query, _auto_hop, _look_up)
    found = yield from compared(view, last, found, _look_up)
    return joined([*earlier, (last, found)])


def iterative(view: SnapshotView, query: Query) -> Steps:
    """Answers in hops, each by its adapter if it has one."""
    if query.hits[0].adapter and view.settings.trigger != "bridge":
        triggered = pkgutil.resolve_name("lorakiln.experiments.triggers:triggered")
        return (yield from triggered(view, query))
    legs = yield from bridged(view, query, _iterative_hop(_auto_hop), _iterative_hop(_look_up))
    (_, first), *later = legs
    if not (later or first.supported) and view.settings.max_hops > 1:
        legs += yield from by_title(view, query, first, _iterative_hop(_auto_hop))
    return joined(legs)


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
    "parametric": Method(parametric, attrgetter("extractive")),
    "reader": Method(reader, SnapshotView.load_extractive, reads=True),
    "context": Method(context),
    "combine": Method(combine),
    "closed-book": Method(closed_book, retrieves=False),
    "iterative": Method(iterative, attrgetter("extractive"), reads=True),
}


def _auto_hop(view: SnapshotView, query: Query) -> Steps:
    return answer(view, query, _adapter_or_reader)


def _look_up(view: SnapshotView, query: Query) -> Steps:
    """Answers a side question. It mostly leads nowhere, and reading finds that out soonest."""
    return answer(view, query, reader if view.extractive else _adapter_or_reader)


def _iterative_hop(if_unbaked: Answerer) -> Answerer:
    def hop(view: SnapshotView, query: Query) -> Steps:
        is_baked = query.hits and query.hits[0].adapter
        return answer(view, query, parametric) if is_baked else if_unbaked(view, query)

    return hop


def _adapter_or_reader(view: SnapshotView, query: Query) -> Steps:
    """Lets the close hits' adapters answer, and reads unless their answer is sure."""
    close = close_hits(dict(enumerate(query.hits)))
    distrust = {n: why for n, hit in close.items() if (why := _distrust(view, hit))}
    attempt = None
    if 0 not in distrust and _suits_an_adapter(view, query):
        files = {n: hit.adapter for n, hit in close.items() if hit.adapter and n not in distrust}
        lost = yield Load([*files.values()])
        distrust |= {n: "unloadable" for n, file in files.items() if file in lost}
        if 0 not in distrust:
            attempt = yield from _attempt(view, query, files.keys() - distrust.keys())
    if attempt and attempt.supported:
        return attempt
    found = yield from _read(view, query, view.reader())
    uses = list(found.uses)
    for n in (n for n, use in enumerate(found.uses) if use.route == "text"):
        if attempt and (weight := attempt.uses[n].weight):
            uses[n] = HitUse("both", "retried", weight)
        else:
            uses[n] = HitUse("text", distrust.get(n, "retried" if attempt else "read"))
    return replace(found, uses=uses)


def _distrust(view: SnapshotView, hit: Hit) -> Why | None:
    """Returns the reason to read the hit in place of using its adapter, if there is one."""
    if hit.adapter is None:
        return hit.why_unbaked
    has_failed = hit.probe_recall is not None and hit.probe_recall < view.settings.min_probe_recall
    return "failed-probes" if has_failed else None


def _suits_an_adapter(view: SnapshotView, query: Query) -> bool:
    """Says whether to try an adapter first. An extractive reader is better, unless it can check."""
    if query.relevance < view.settings.min_relevance:
        return False
    if not view.extractive or query.hits[0].passage.kind == "pair":
        return True
    is_short = form_of(query.question) in ("fact", "steps") and len(parts_of(query.question)) == 1
    return is_short and view.snapshot.recipe.train.recites


def _attempt(view: SnapshotView, query: Query, trusted: set[int]) -> Steps:
    """Returns what the trusted hits' adapters make of it, supported only if it may stand."""
    hits = [hit if n in trusted else replace(hit, adapter=None) for n, hit in enumerate(query.hits)]
    adapted = replace(query, hits=hits)
    if view.extractive:
        own = yield from own_words(replace(adapted, history=()))
        found = yield from recited(view, adapted, own, thorough=False)
        if not found or found.confidence < ADAPTER_CONFIDENCE:
            return replace(own, verdict="unsupported")
    else:
        found = own = yield from generated(adapted, adapted.prompt(hits))
    reason: Why = "baked" if content_words(own.text) == content_words(found.text) else "recited"
    uses = [replace(u, reason=reason) if u.route == "adapter" else OUTRANKED for u in own.uses]
    return replace(found, hits=query.hits, uses=uses)


def _read(view: SnapshotView, query: Query, reader: Reader) -> Steps:
    """Has the reader answer, and abstains if the hits are too far from the question."""
    least = view.settings.min_relevance
    if query.relevance < least:
        irrelevant = [HitUse("unused", "irrelevant")] * len(query.hits)
        return Candidate("", "uncovered", query.hits, irrelevant)
    found: Candidate = yield Read(reader, query)
    if not (found.supported or found.overflow) and query.relevance < DOUBTFUL_RELEVANCE * least:
        return Candidate("", "uncovered", found.hits, found.uses)
    return found


def _corrected(view: SnapshotView, query: Query, correction: Hit) -> Steps:
    """Quotes the correction. Its route is `adapter` if its adapter says just the same."""
    passage, token_ends = correction.passage, view.generator.token_ends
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
