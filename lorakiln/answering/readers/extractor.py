"""Chooses the stretches of some passages that answer a question, and says how sure that is."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from heapq import nlargest
from typing import TYPE_CHECKING, NamedTuple

from lorakiln.answering.readers.calibration import Evidence
from lorakiln.answering.readers.selection import select
from lorakiln.models.compute import ComputeThread
from lorakiln.queries.followups import standalone
from lorakiln.queries.forms import MAX_PARTS, Form, form_of, may_answer, parts_of
from lorakiln.queries.rewording import confidence_of
from lorakiln.schemas.asking import Message
from lorakiln.schemas.records import titled
from lorakiln.text.english import plain, with_whole_code
from lorakiln.text.segments import Segment, segments

if TYPE_CHECKING:
    from lorakiln.models.reranker import Reranker
    from lorakiln.models.span_reader import Span, SpanReader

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


class Text(NamedTuple):
    title: str
    text: str
    log_odds: float = 0
    kind: str = "text"

    def segments(self) -> list[Segment]:
        whole = [Segment(0, len(self.text), "sentence")]
        return segments(self.text) if self.kind == "text" else whole


class Piece(NamedTuple):
    source: int
    start: int
    end: int


@dataclass(frozen=True)
class Extract:
    pieces: list[Piece]
    """These make up the answer, in order."""
    context: list[Piece]
    """These are the whole segments that the pieces lie in."""
    confidence: float
    tokens: int
    evidence: Evidence

    @property
    def is_span(self) -> bool:
        return self.pieces != self.context


class _Scored(NamedTuple):
    segments: dict[Segment, float]
    logit: float


@dataclass(frozen=True)
class Extractor:
    spans: "SpanReader"
    ranker: "Reranker"
    compute: ComputeThread
    """Each model call takes a turn of its own on it, so that other requests get theirs."""

    def extract(self, question: str, texts: Sequence[Text], background: str = "") -> Extract:
        """`background` is what a follow-up question leans on."""
        first, *others = parts_of(question)
        if not 0 < len(others) < MAX_PARTS:
            return self._extract(question, form_of(question), texts, background)
        before = [Message("user", first)]  # for "when does it sail?", and for a bare "when?"
        parts = [
            first,
            *(standalone(p, before) if p.split()[2:] else f"{first} {p}" for p in others),
        ]
        level = [text._replace(log_odds=0) for text in texts]
        each = [self._extract(part, "steps", level, background) for part in parts]
        pieces = list(dict.fromkeys(piece for extract in each for piece in extract.context))
        weakest = min(each, key=lambda extract: extract.confidence)
        return replace(weakest, pieces=pieces, context=pieces, tokens=sum(e.tokens for e in each))

    def _extract(self, question: str, form: Form, texts: Sequence[Text], before: str) -> Extract:
        query = f"{before} {question}".strip()
        shown = [titled(text.title, plain(text.text)) for text in texts]
        wholes = dict(enumerate(self.ranker.log_odds(query, shown, self.compute)))
        priors = [PRIOR_WEIGHT * text.log_odds for text in texts]
        best = sorted(nlargest(READ_CLOSELY, wholes, lambda n: wholes[n] + priors[n]))
        scored = {n: self._score(query, texts[n], wholes[n]) for n in best}
        ranks = {n: scored[n].logit + priors[n] for n in best}
        rivals = [n for n in best if ranks[n] > max(ranks.values()) - RIVALS]
        read = {
            n: self.compute.run(partial(self.spans.read, question, texts[n].text)) for n in rivals
        }
        source = max(rivals, key=lambda n: ranks[n] + max(-4, min(read[n][0].log_odds, 4)) / 2)
        (title, text, _, kind), (reading, _), (logits, logit) = (
            texts[source],
            read[source],
            scored[source],
        )
        fitting = [s for s in reading.spans if may_answer(question, text[s.start : s.end])]
        span, agreement = _consensus(fitting)
        evidence = Evidence.of(question, titled(title, text), logit, reading.log_odds, agreement)

        def quote(chosen: Sequence[Segment], confidence: float) -> Extract:
            pieces = [Piece(source, each.start, each.end) for each in chosen]
            return Extract(pieces, pieces, confidence, sum(n for _, n in read.values()), evidence)

        if kind == "pair":
            return quote([*logits], confidence_of(title, question))
        around = [s for s in logits if span and s.start < span.end and span.start < s.end]
        if span and around and not any(each.kind == "code" for each in around):
            is_clause = form == "reason" and "`" not in text and evidence.for_span() >= SURE_SPAN
            if form == "fact" or is_clause:
                piece = Piece(source, *with_whole_code(text, span.start, span.end))
                return replace(quote(around, evidence.for_span()), pieces=[piece])
        shares = {
            each: sum(s.probability for s in reading.spans if each.start <= s.start < each.end)
            for each in logits
        }
        scores = {each: logits[each] + SPAN_WEIGHT * shares[each] for each in logits}
        return quote(select(form, question, text, scores), evidence.for_quote())

    def _score(self, query: str, text: Text, whole: float) -> _Scored:
        """Scores the segments, and the passage by the mean of its own logit and their best."""
        found, heading = text.segments(), text.title.rpartition(" > ")[2]
        shown = [titled(heading, plain(each.of(text.text))) for each in found]
        logits = self.ranker.log_odds(query, shown, self.compute)
        return _Scored(dict(zip(found, logits, strict=True)), (whole + max(logits)) / 2)


def _consensus(spans: Sequence["Span"]) -> tuple["Span | None", float]:
    """Returns the span that overlaps most with all the likely ones, and the mass that agrees."""

    def overlap(a: "Span", b: "Span") -> float:
        shared = max(0, min(a.end, b.end) - max(a.start, b.start))
        return 2 * shared / max(1, a.end - a.start + b.end - b.start)

    if not spans:
        return None, 0
    best = max(spans, key=lambda a: sum(b.probability * overlap(a, b) for b in spans))
    return best, sum(each.probability for each in spans if overlap(best, each) >= 0.5)
