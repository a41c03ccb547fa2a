"""The reader that quotes: a cross-encoder ranks passages and segments, and a model picks a span."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from heapq import nlargest
from typing import TYPE_CHECKING, NamedTuple

from lorakiln.answering.candidate import Candidate, HitUse, Verdict
from lorakiln.answering.citations import citation, quote
from lorakiln.answering.readers.calibration import Features
from lorakiln.answering.readers.second_opinion import GUESS, reconsidered
from lorakiln.answering.readers.selection import select
from lorakiln.answering.request import Query
from lorakiln.models.compute import ComputeThread
from lorakiln.queries.followups import standalone
from lorakiln.queries.forms import MAX_PARTS, Form, form_of, may_answer, parts_of, wants_sentences
from lorakiln.queries.rewording import confidence_of
from lorakiln.schemas.asking import Message
from lorakiln.schemas.records import Passage
from lorakiln.schemas.results import Citation, Usage
from lorakiln.text.english import CODE, plain, with_whole_code
from lorakiln.text.segments import Segment, segments
from lorakiln.text.wraps import flowed

if TYPE_CHECKING:
    from lorakiln.models.reranker import Reranker
    from lorakiln.models.seq2seq_reader import Seq2SeqReader
    from lorakiln.models.span_reader import ScoredSpan, SpanReader, SpanScores

PRIOR_WEIGHT = 0.25
"""A passage's rank is the cross-encoder's logit, plus this share of the retriever's."""
READ_CLOSELY = 5
"""The cross-encoder reads every passage whole, and the segments of so many of the best."""
RIVALS = 3.0
"""The span reader also reads the passages whose ranks trail the best by less than this."""
SPAN_WEIGHT = 3.0
"""A segment's score is the cross-encoder's logit, plus this times its share of the spans."""
SURE_SPAN = 0.7
"""With this confidence, a clause may answer why or how."""


@dataclass(frozen=True)
class Extract:
    segments: list[Citation]
    """The whole segments that answer, in order."""
    confidence: float
    tokens: int
    features: Features
    span: Citation | None = None
    """The stretch of those segments that is answer enough, if any is."""


class _Choice(NamedTuple):
    """The passage that likeliest has the answer, as the two models have scored it."""

    source: int
    logit: float
    segments: dict[Segment, float]
    scores: "SpanScores"
    tokens: int


@dataclass(frozen=True)
class ExtractiveReader:
    spans: "SpanReader"
    ranker: "Reranker"
    second: "Seq2SeqReader | None"
    compute: ComputeThread
    """Each model call takes a turn of its own on this thread, so that other requests get theirs."""
    min_confidence: float

    def read(self, queries: Sequence[Query], between_passes: Callable[[], None]) -> list[Candidate]:
        candidates = []
        for query in queries:
            between_passes()
            candidates.append(self.candidate(query, self.extract(query)))
        return candidates

    def candidate(self, query: Query, extract: Extract) -> Candidate:
        """Answers with the span on one line, or else with the segments as they are written."""
        text = quote([hit.passage for hit in query.hits], extract.segments)
        verdict: Verdict = "nearest"
        if (
            extract.span
            and extract.segments != [extract.span]
            and not wants_sentences(query.history)
        ):
            text = extract.span.sentence
            text = text if "\n\n" in text else re.sub(r"\s*\n\s*", " ", text)
            if extract.confidence >= GUESS and not CODE.search(text):
                verdict = "guess"
        return Candidate(
            text=text,
            verdict="supported" if extract.confidence >= self.min_confidence else verdict,
            hits=query.hits,
            uses=[HitUse("text", "mode")] * len(query.hits),
            evidence=extract.segments,
            confidence=extract.confidence,
            usage=Usage(extract.tokens),
            token_ends=self.spans.token_ends,
        )

    def extract(self, query: Query) -> Extract:
        """Finds the answer. Of several questions in one, each gets whole segments."""
        first, *others = parts_of(query.question)
        if not 0 < len(others) < MAX_PARTS:
            return self._extract(query, form_of(query.question))
        before = [Message("user", first)]  # for "when does it sail?", and for a bare "when?"
        later = (standalone(p, before) if p.split()[2:] else f"{first} {p}" for p in others)
        level = [replace(hit, log_odds=0) for hit in query.hits]
        parts = [replace(query, question=part, hits=level) for part in (first, *later)]
        each = [self._extract(part, "steps") for part in parts]
        found = list(dict.fromkeys(segment for extract in each for segment in extract.segments))
        weakest = min(each, key=lambda extract: extract.confidence)
        return replace(weakest, segments=found, tokens=sum(extract.tokens for extract in each))

    def _extract(self, query: Query, form: Form) -> Extract:
        source, logit, logits, scores, tokens = self._choose(query)
        question, passage = query.question, query.hits[source].passage
        text = passage.text
        fitting = [s for s in scores.spans if may_answer(question, text[s.start : s.end])]
        span, agreement = _consensus(fitting)
        features = Features.of(question, passage.titled, logit, scores.log_odds, agreement)

        def extract(chosen: Sequence[Segment], confidence: float) -> Extract:
            cited = [citation(source, passage, each.start, each.end) for each in chosen]
            return Extract(cited, confidence, tokens, features)

        def around(start: int, end: int) -> list[Segment]:
            return [each for each in logits if each.start < end and start < each.end]

        if passage.kind == "pair":
            return extract([*logits], confidence_of(passage.title, question))
        chosen, confidence = around(span.start, span.end) if span else [], features.for_span()
        is_clause = form == "reason" and "`" not in text and confidence >= SURE_SPAN
        is_prose = chosen and all(each.kind != "code" for each in chosen)
        if span and is_prose and (form == "fact" or is_clause):
            ends = first = with_whole_code(text, span.start, span.end)
            if self.second and [ends] != [(each.start, each.end) for each in chosen]:
                again = partial(reconsidered, self.second, question, text, ends, confidence)
                ends, confidence = self.compute.run(again)
            found = extract(chosen if ends == first else around(*ends), confidence)
            return replace(found, span=citation(source, passage, *ends))
        for each in logits:
            share = sum(s.probability for s in scores.spans if each.start <= s.start < each.end)
            logits[each] += SPAN_WEIGHT * share
        return extract(select(form, question, text, logits), features.for_quote())

    def _choose(self, query: Query) -> _Choice:
        asked = f"{query.background} {query.question}".strip()
        passages = [hit.passage for hit in query.hits]
        shown = [replace(each, text=plain(each.text)).titled for each in passages]
        wholes = self.ranker.log_odds(asked, shown, self.compute)
        priors = [PRIOR_WEIGHT * hit.log_odds for hit in query.hits]
        best = sorted(nlargest(READ_CLOSELY, range(len(shown)), lambda n: wholes[n] + priors[n]))
        scored = {n: self._score_segments(asked, passages[n]) for n in best}
        logits = {n: (wholes[n] + max(scored[n].values())) / 2 for n in best}
        ranks = {n: logits[n] + priors[n] for n in best}
        read = {
            n: self.compute.run(partial(self.spans.read, query.question, passages[n].text))
            for n in best
            if ranks[n] > max(ranks.values()) - RIVALS
        }
        n = max(read, key=lambda n: ranks[n] + max(-4, min(read[n][0].log_odds, 4)) / 2)
        return _Choice(
            n, logits[n], scored[n], read[n][0], sum(count for _, count in read.values())
        )

    def _score_segments(self, asked: str, passage: Passage) -> dict[Segment, float]:
        found, heading = segments_of(passage), passage.title.rpartition(" > ")[2]
        texts = (plain(each.of(passage.text)) for each in found)
        shown = [replace(passage, title=heading, text=text).titled for text in texts]
        return dict(zip(found, self.ranker.log_odds(asked, shown, self.compute), strict=True))


def segments_of(passage: Passage) -> list[Segment]:
    """Returns the passage's segments. The answer of a user's own pair is never split."""
    if passage.kind == "pair":
        return [Segment(0, len(passage.text), "sentence")]
    return segments(flowed(passage.text))


def _consensus(spans: Sequence["ScoredSpan"]) -> tuple["ScoredSpan | None", float]:
    """Returns the span that overlaps most with all the likely ones, and the mass that agrees."""

    def overlap(a: "ScoredSpan", b: "ScoredSpan") -> float:
        shared = max(0, min(a.end, b.end) - max(a.start, b.start))
        return 2 * shared / max(1, a.end - a.start + b.end - b.start)

    if not spans:
        return None, 0
    best = max(spans, key=lambda a: sum(b.probability * overlap(a, b) for b in spans))
    return best, sum(each.probability for each in spans if overlap(best, each) >= 0.5)
