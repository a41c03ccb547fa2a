"""Has an adapter locate the segments that hold the answer and recite them, for a reader to read.

No stored text reaches the model, or steers its decoding. It is only compared afterwards.
"""

import math
from collections.abc import Generator
from dataclasses import replace
from typing import Any

from lorakiln.answering.candidate import Candidate
from lorakiln.answering.citations import citation
from lorakiln.answering.driver import Action, Generate, Read, Steps, generated
from lorakiln.answering.readers.context import segments_of
from lorakiln.answering.readers.extractive import ExtractiveReader
from lorakiln.answering.request import Query
from lorakiln.generation.request import GenerationRequest
from lorakiln.queries.forms import form_of
from lorakiln.schemas.records import Hit
from lorakiln.text.segments import LABELS, MAX_RECITAL_TOKENS, segments

OWN_TOKENS = 16
"""An adapter that will recite needs no longer an answer of its own."""
DOMINANT = 0.9
"""An adapter recites only if it has this share of the weights."""
RECITED_FOR_A_FACT, RECITED_OTHERWISE = 2, 3
SURE = 0.98
"""An adapter recites no further segment once those it has located have this much probability."""
LOCATING_WEIGHT = 0.25
"""The confidence is multiplied by the located segments' probability, to this power."""
MISQUOTED = 0.5
"""Multiplies the confidence of an answer from a recital that the stored passage doesn't have."""


def own_words(query: Query) -> Steps:
    """Has the hits' adapters answer, which also routes among them."""
    if query.rule == "route" and all(hit.passage.kind == "text" for hit in query.hits):
        query = replace(query, history=(), max_tokens=min(query.max_tokens, OWN_TOKENS))
    return generated(query, query.prompt(query.hits), streams=False)


def recited(
    reader: ExtractiveReader, query: Query, own: Candidate
) -> Generator[Action, Any, Candidate | None]:
    """Answers from the recital of the adapter that gave `own`. Merged ones and pairs have none."""
    weights = [use.weight for use in own.uses]
    if not any(weights) or max(weights) < DOMINANT * sum(weights):
        return None
    hit = query.hits[source := weights.index(max(weights))]
    if hit.passage.kind != "text":
        return None
    text, probability = yield from _recite(query.question, hit)
    if not text:
        return None
    recital = replace(hit, passage=replace(hit.passage, text=text))
    read = yield Read(replace(reader, second=None), replace(query, hits=[recital], neighbours=()))

    stored = {each.of(hit.passage.text): each for each in segments_of(hit.passage)}
    found = [stored.get(each.sentence) for each in read.evidence]
    confidence, evidence = read.confidence, []
    if all(found):
        evidence = [citation(source, hit.passage, s.start, s.end) for s in filter(None, found)]
    else:
        confidence *= MISQUOTED
    confidence *= min(1, probability) ** LOCATING_WEIGHT
    is_sure = evidence and confidence >= reader.min_confidence
    return replace(
        read,
        verdict="supported" if is_sure else "unsupported",
        hits=own.hits,
        uses=own.uses,
        evidence=evidence,
        confidence=confidence,
    )


def _recite(question: str, hit: Hit) -> Generator[Action, Any, tuple[str, float]]:
    """Returns the likeliest segments in the passage's order, and their probability."""
    most = RECITED_FOR_A_FACT if form_of(question) == "fact" else RECITED_OTHERWISE
    labels = LABELS[: len(segments(hit.passage.text))]  # as it was trained, with the text's wraps
    located, probability = list[str](), 0.0
    while len(located) < min(most, len(labels)) and probability < SURE:
        left = [label for label in labels if label not in located]
        (reply,) = yield Generate([GenerationRequest(question, hits=[hit], labels=left)], 1)
        if reply.text not in left:  # the question is too long for the model
            break
        located.append(reply.text)
        probability += math.exp(reply.logprob)
    requests = [GenerationRequest("", hits=[hit], recites=label) for label in sorted(located)]
    replies = yield Generate(requests, MAX_RECITAL_TOKENS)
    return "\n\n".join(reply.text for reply in replies if reply.text), probability
