"""Decides whether an adapter's answer may stand, with no model and no prompt."""

import re
from dataclasses import replace

from lorakiln.answering.candidate import Candidate
from lorakiln.answering.citations import citation
from lorakiln.answering.readers.calibration import for_own_words
from lorakiln.answering.readers.context import prose, surroundings, window
from lorakiln.answering.readers.verification import AFTER, TAKEN_BACK
from lorakiln.answering.request import Query
from lorakiln.answering.snapshot import SnapshotView
from lorakiln.generation.request import close_hits
from lorakiln.queries.forms import asks_of_the_past
from lorakiln.queries.rewording import confidence_of
from lorakiln.queries.wording import wording
from lorakiln.text.pair_index import Nearness

_CHANGE = re.compile(
    r"\b(?:now|until|instead|rather|neither|avoid|old|earlier|previous|former|since|as of|update"
    r"|correction|chang|mov|rais|lower|replac|supersed|withdr|switch|deprecat|archiv|obsolet|legacy)"
    r"(?:e|ed|es|d|ly|awn)?\b",
    re.IGNORECASE,
)
"""Hints that a text takes something back. Whether it does is the second reader's to say."""


def checked(view: SnapshotView, query: Query, own: Candidate) -> Candidate:
    """Calibrates an adapter's own words, which are supported from `ask.min_adapter_confidence`.

    They also need a stored sentence that bears them out. A user's own pair must be given exactly.
    """
    if not own.sources:
        return own
    hit, evidence = own.hits[source := own.sources[0]], own.evidence
    if hit.passage.kind == "pair":
        is_exact = own.text == hit.passage.text.strip()
        evidence = [citation(source, hit.passage, 0, len(hit.passage.text))] if is_exact else []
        confidence = confidence_of(hit.passage.title, query.question) if is_exact else 0
    else:
        close = [hit, *close_hits(dict(enumerate(own.hits))).values()]
        baked = (view.catalog.pairs(each) for each in dict.fromkeys(close) if each.adapter)
        nearest = [pairs.nearness(query.question, own.text) for pairs in baked if pairs]
        nearness = Nearness(*map(max, zip(*nearest, (0, 0), strict=True)))
        cited = " ".join(each.sentence for each in evidence)
        confidence = for_own_words(query.question, own.logprob, nearness, cited)
    is_sure = evidence and confidence >= view.settings.min_adapter_confidence
    calibrated = replace(
        own,
        verdict="supported" if is_sure else "unsupported",
        evidence=evidence,
        confidence=round(confidence, 2),  # later digits depend on its batch mates
    )
    return unless_contested(query, calibrated)


def unless_contested(query: Query, own: Candidate) -> Candidate:
    """Withdraws support if the cited sentences, their headings or what follows may take it back."""
    if not own.supported or (passage := own.hits[own.sources[0]].passage).kind != "text":
        return own
    around = surroundings(passage, query.neighbours)
    cited = [
        piece
        for piece in around
        if piece.passage == passage
        and any(c.start < piece.segment.end and piece.segment.start < c.end for c in own.evidence)
    ]
    is_past = asks_of_the_past(query.question)
    said = " ".join(each.sentence for each in own.evidence)
    text = said if is_past else prose(window(around, cited, 0, AFTER))
    denies = wording(text).is_negated and not wording(query.question).is_negated
    if denies or (not is_past and _CHANGE.search(text)):
        return replace(own, verdict="unsupported", confidence=min(own.confidence, TAKEN_BACK))
    return own
