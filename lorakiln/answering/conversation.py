"""Checks a follow-up against the store: whether it keeps to the topic, and gets anything new."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache, reduce

from lorakiln.answering.candidate import Candidate
from lorakiln.answering.citations import citation
from lorakiln.answering.render import as_stated, claim
from lorakiln.answering.request import Query
from lorakiln.queries.followups import background, is_whole
from lorakiln.retrieval.retriever import Retriever
from lorakiln.schemas.records import Hit, Passage
from lorakiln.text.sentences import sentences, words
from lorakiln.text.wraps import flowed, unwrapped

SEARCHED, SENTENCES = 5, 30
"""So many passages are looked at, and so many sentences of each."""
ON_TOPIC = 0.6
"""A passage is on the topic if it is this near to the earlier turns, relative to the nearest."""
TOUCHES = 0.25
"""A sentence with this similarity to a short question may answer it."""
RECENT = 6
"""What so many of the last messages say is not said again."""

Keeps = Callable[[Hit], bool]


def topic(retriever: Retriever, question: str, query: Query, keeps: Keeps) -> tuple[str, Keeps]:
    """Returns the earlier turns that the question leans on, and narrows `keeps` to their topic.

    No wording tells "What is the price?" from "Who is the cook?". Such a question is a follow-up
    only if a passage on the topic touches on it, and then only those passages answer.
    """

    @cache
    def touching(question: str, before: str) -> list[Passage]:
        hits = retriever.find(question, SEARCHED, query.filter, before).hits
        texts = (hit.passage for hit in hits if hit.passage.kind == "text")
        to_topic, to_question = map(retriever.similarity_to, (before, question))
        near = {passage: to_topic(passage.titled) for passage in texts}
        return [
            passage
            for passage in near
            if near[passage] >= ON_TOPIC * max(near.values())
            and any(to_question(s) >= TOUCHES for s in _sentences(passage))
        ]

    before = background(question, as_stated(query.history), lambda *a: bool(touching(*a)))
    if before and is_whole(question):
        own = touching(question, before)
        return before, lambda hit: keeps(hit) and (hit.passage in own or hit.passage.kind != "text")
    return before, keeps


def without_repeating(query: Query, answer: Callable[[Query], Candidate]) -> Candidate:
    """Answers a "Why?". If that only quotes a recent reply again, it reads the rest of the text."""
    found = answer(query)
    replies = [m.content for m in query.history[-RECENT:] if m.role == "assistant"]
    said = " ".join(replies)
    known = [each.sentence for each in found.evidence if _has(said, each.sentence)]
    steps = [each for each in known if "\n" in unwrapped(each)]
    # A part of an earlier reply may well be the reason.
    repeated = steps or (known if any(_has(claim(found), reply) for reply in replies) else [])
    if not repeated or query.correction:
        return found
    hits, stored, documents = [], {}, {each.document for each in found.evidence}
    for hit in (hit for hit in query.hits if hit.passage.document in documents):
        text = reduce(lambda text, part: text.replace(part, "\n\n"), repeated, hit.passage.text)
        if text.strip():
            hits.append(replace(hit, passage=replace(hit.passage, text=text)))
            stored[hits[-1].passage] = hit.passage
    other = _restored(answer(replace(query, hits=hits)), stored) if hits else None
    if other and (other.supported or steps):
        return other
    if steps:
        return Candidate("", "uncovered", found.hits, found.uses)
    return replace(found, verdict="nearest")


def _restored(found: Candidate, stored: dict[Passage, Passage]) -> Candidate | None:
    """Points an answer from shortened passages to the stored ones."""
    hits = [replace(hit, passage=stored.get(hit.passage, hit.passage)) for hit in found.hits]
    evidence = []
    for each in found.evidence:
        passage = hits[each.source].passage
        if (start := passage.text.find(each.sentence)) < 0:
            return None
        evidence.append(citation(each.source, passage, start, start + len(each.sentence)))
    return replace(found, hits=hits, evidence=evidence) if evidence else None


def _sentences(passage: Passage) -> list[str]:
    return [*filter(None, [passage.title]), *sentences(flowed(passage.text))][:SENTENCES]


def _has(text: str, part: str) -> bool:
    return f" {' '.join(words(part))} " in f" {' '.join(words(text))} "
