"""Lets an adapter answer in its own words, keeps that if it can be trusted, and otherwise reads."""

from dataclasses import replace

from lorakiln.answering.candidate import OUTRANKED, Candidate, HitUse
from lorakiln.answering.driver import Load, Read, Steps, generated
from lorakiln.answering.own_words import checked
from lorakiln.answering.readers.base import Reader
from lorakiln.answering.readers.calibration import for_own_words
from lorakiln.answering.request import Query
from lorakiln.answering.snapshot import SnapshotView
from lorakiln.generation.request import close_hits
from lorakiln.queries.forms import form_of, parts_of, wants_sentences
from lorakiln.schemas.asking import Why
from lorakiln.schemas.records import Hit
from lorakiln.text.pair_index import Nearness

SHORT_ANSWER_TOKENS = 48
"""An adapter's answer that runs longer is left to the reader."""
DOUBTFUL_RELEVANCE = 1.5
"""Up to this multiple of `ask.min_relevance`, an answer without support becomes an abstention."""


def adapter_or_reader(view: SnapshotView, query: Query) -> Steps:
    """Lets the close hits' adapters answer, and reads unless their answer may stand."""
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
    found = yield from read(view, query, view.reader())
    uses = list(found.uses)
    for n in (n for n, use in enumerate(found.uses) if use.route == "text"):
        if attempt and n < len(attempt.uses) and (weight := attempt.uses[n].weight):
            uses[n] = HitUse("both", "retried", weight)
        else:
            uses[n] = HitUse("text", distrust.get(n, "retried" if attempt else "read"))
    return replace(found, uses=uses)


def read(view: SnapshotView, query: Query, reader: Reader) -> Steps:
    """Has the reader answer, and abstains if the hits are too far from the question."""
    least = view.settings.min_relevance
    if query.relevance < least:
        irrelevant = [HitUse("unused", "irrelevant")] * len(query.hits)
        return Candidate("", "uncovered", query.hits, irrelevant)
    found: Candidate = yield Read(reader, query)
    if not (found.supported or found.overflow) and query.relevance < DOUBTFUL_RELEVANCE * least:
        return Candidate("", "uncovered", found.hits, found.uses)
    return found


def _distrust(view: SnapshotView, hit: Hit) -> Why | None:
    """Returns the reason to read the hit in place of using its adapter, if there is one."""
    if hit.adapter is None:
        return hit.why_unbaked
    if view.extractive and hit.passage.kind == "text" and not view.catalog.pairs(hit):
        return "unloadable"  # its answer would be compared with them
    has_failed = hit.probe_recall is not None and hit.probe_recall < view.settings.min_probe_recall
    return "failed-probes" if has_failed else None


def _suits_an_adapter(view: SnapshotView, query: Query) -> bool:
    """Says whether an adapter's answer could stand, and so is worth its decoding."""
    question, best = query.question, query.hits[0]
    if query.relevance < view.settings.min_relevance:
        return False
    if not view.extractive or best.passage.kind == "pair":
        return True
    if query.background or wants_sentences(query.history) or parts_of(question)[1:]:
        return False
    # No sentence bears out a bare yes or no. With `train.recite`, only facts have short answers.
    form = form_of(question)
    if form == "verdict" or (form != "fact" and view.snapshot.recipe.train.recite):
        return False
    nearest = max(pairs.nearness(question, "")) if (pairs := view.catalog.pairs(best)) else 0
    at_best = for_own_words(question, 0, Nearness(nearest, 0), best.passage.text)
    return at_best >= view.settings.min_adapter_confidence and view.pass_rate.is_worth_a_try()


def _attempt(view: SnapshotView, query: Query, trusted: set[int]) -> Steps:
    """Returns the trusted hits' adapters' answer, supported only if it may stand.

    The base model reads worse than they answer, so without another reader any cited answer does.
    """
    hits = [hit if n in trusted else replace(hit, adapter=None) for n, hit in enumerate(query.hits)]
    adapted = replace(query, hits=hits)
    if view.extractive:
        most = SHORT_ANSWER_TOKENS if hits[0].passage.kind == "text" else query.max_tokens
        adapted = replace(adapted, history=(), max_tokens=min(query.max_tokens, most))
    own = yield from generated(adapted, adapted.prompt(hits), streams=False)
    if view.extractive:
        own = replace(own, verdict="unsupported") if own.truncated else checked(view, query, own)
        view.pass_rate.record(own.supported)
    uses = [replace(u, reason="baked") if u.route == "adapter" else OUTRANKED for u in own.uses]
    return replace(own, hits=query.hits, uses=uses)
