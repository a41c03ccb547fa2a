"""The reader that quotes: it chooses the passage, and words what is found there."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from heapq import nlargest
from typing import TYPE_CHECKING

from lorakiln.answering.candidate import Candidate, HitUse
from lorakiln.answering.citations import citation, quote
from lorakiln.answering.readers.calibration import Features
from lorakiln.answering.readers.context import Piece, pieces_of, prose, surroundings
from lorakiln.answering.readers.finding import Finder, Finding
from lorakiln.answering.readers.tables import named_row
from lorakiln.answering.readers.verification import Verifier
from lorakiln.answering.request import Query
from lorakiln.models.compute import ComputeThread
from lorakiln.queries.followups import standalone
from lorakiln.queries.forms import MAX_PARTS, form_of, parts_of, wants_sentences
from lorakiln.schemas.asking import Message
from lorakiln.schemas.records import titled
from lorakiln.schemas.results import Usage

if TYPE_CHECKING:
    from lorakiln.models.reranker import Reranker
    from lorakiln.models.span_reader import SpanReader

PRIOR_WEIGHT = 0.25
"""A passage's rank is the cross-encoder's logit, plus this share of the retriever's."""
READ_CLOSELY = 5
"""The cross-encoder reads every passage whole, and the segments of at most so many of the best."""
RIVALS = 3.0
"""The span reader reads the passages whose ranks trail the best by less than this."""
NAMED_ROW = 3.0
"""Raises the rank of the passage with a row that the question names."""
OUT_OF_REACH = 6.0
"""No segment makes up for a passage that trails the best by this much as a whole."""


@dataclass(frozen=True)
class ExtractiveReader:
    spans: "SpanReader"
    ranker: "Reranker"
    second: Verifier | None
    compute: ComputeThread
    """Each model call takes a turn of its own on this thread, so that other requests get theirs."""
    min_confidence: float

    def read(self, queries: Sequence[Query], between_passes: Callable[[], None]) -> list[Candidate]:
        candidates = []
        for query in queries:
            between_passes()
            candidates.append(self.candidate(query, self.find(query)[1]))
        return candidates

    def candidate(self, query: Query, found: Finding) -> Candidate:
        """Answers in a few words or with whole segments. In doubt it shows those around them."""
        is_sure = found.confidence >= self.min_confidence
        pieces, hits = found.pieces if is_sure else found.shown, list(query.hits)
        for hit in query.neighbours:
            is_cited = any(piece.passage == hit.passage for piece in pieces)
            if is_cited and all(hit.passage != each.passage for each in hits):
                hits.append(hit)
        passages = [hit.passage for hit in hits]
        evidence = [citation(passages.index(p.passage), p.passage, *p.segment[:2]) for p in pieces]
        text = quote(passages, evidence)
        if is_sure and found.verdict:
            text = found.verdict + ("\n\n" if "\n" in text or pieces[0].is_item else " ") + text
        elif is_sure and found.short and not wants_sentences(query.history):
            text = found.short if "\n\n" in found.short else re.sub(r"\s*\n\s*", " ", found.short)
        return Candidate(
            text=text,
            verdict="supported" if is_sure else "nearest",
            hits=hits,
            uses=[HitUse("text", "mode")] * len(hits),
            evidence=evidence,
            confidence=found.confidence,
            usage=Usage(found.tokens),
            token_ends=self.spans.token_ends,
        )

    def find(self, query: Query) -> tuple[Finder, Finding]:
        """Returns the finding and its finder. Of several questions, each gets whole segments."""
        first, *others = parts_of(query.question)
        if not 0 < len(others) < MAX_PARTS:
            finder = self._finder(query)
            return finder, finder.find(form_of(query.question))
        before = [Message("user", first)]  # for "when does it sail?", and for a bare "when?"
        later = (standalone(p, before) if p.split()[2:] else f"{first} {p}" for p in others)
        level = [replace(hit, log_odds=0) for hit in query.hits]
        parts = [replace(query, question=part, hits=level) for part in (first, *later)]
        finders = list(map(self._finder, parts))
        each = [finder.find(form_of(finder.question)) for finder in finders]
        return replace(finders[0], question=query.question), replace(
            min(each, key=lambda found: found.confidence),
            pieces=list(dict.fromkeys(piece for found in each for piece in found.pieces)),
            shown=list(dict.fromkeys(piece for found in each for piece in found.shown)),
            short="",
            verdict="",
            tokens=sum(found.tokens for found in each),
        )

    def _finder(self, query: Query) -> Finder:
        """Returns what finds an answer in the hit that likeliest has one."""
        asked = f"{query.background} {query.question}".strip()
        passages = [hit.passage for hit in query.hits]
        pieces = list(map(pieces_of, passages))
        shown = [p.titled if p.kind == "pair" else prose(pieces[n]) for n, p in enumerate(passages)]
        wholes = self.ranker.log_odds(asked, shown, self.compute)
        first = [
            whole + PRIOR_WEIGHT * h.log_odds for whole, h in zip(wholes, query.hits, strict=True)
        ]
        best = sorted(nlargest(READ_CLOSELY, range(len(first)), first.__getitem__))
        scored = {
            n: self._score(asked, pieces[n]) for n in best if first[n] > max(first) - OUT_OF_REACH
        }
        logits = {n: (wholes[n] + max(own.values())) / 2 for n, own in scored.items()}
        ranks = {n: first[n] - wholes[n] + logit for n, logit in logits.items()}
        if row := named_row(query.question, [piece for own in scored.values() for piece in own]):
            ranks[passages.index(row.passage)] += NAMED_ROW
        read = {
            n: self.compute.run(partial(self.spans.read, query.question, passages[n].text))
            for n, rank in ranks.items()
            if rank > max(ranks.values()) - RIVALS
        }
        n = max(read, key=lambda n: ranks[n] + max(-4, min(read[n][0].log_odds, 4)) / 2)
        passage, spans = passages[n], read[n][0]
        known = titled(passage.about, passage.text)
        return Finder(
            question=query.question,
            passage=passage,
            scores=scored[n],
            others={piece: score for own in scored.values() for piece, score in own.items()},
            around=surroundings(passage, query.neighbours),
            spans=[each for each in spans.spans if passage.text[each.start : each.end].strip()],
            features=Features.of(query.question, known, logits[n], spans.log_odds),
            tokens=sum(count for _, count in read.values()),
            verifier=self.second,
        )

    def _score(self, asked: str, pieces: Sequence[Piece]) -> dict[Piece, float]:
        shown = [titled(each.about.rpartition(" > ")[2], each.prose) for each in pieces]
        return dict(zip(pieces, self.ranker.log_odds(asked, shown, self.compute), strict=True))
