"""Finds an answer of each form in the chosen passage, and has it verified."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from lorakiln.answering.readers import selection, tables
from lorakiln.answering.readers.calibration import Features, Kind
from lorakiln.answering.readers.context import Piece, prose, window
from lorakiln.answering.readers.spans import agreement, consensus, whole_words
from lorakiln.answering.readers.verification import AFTER, BEFORE, TAKEN_BACK, Verifier
from lorakiln.queries.forms import Form, may_answer, needs_a_conclusion, parts_of
from lorakiln.queries.rewording import confidence_of
from lorakiln.schemas.records import Passage
from lorakiln.text.english import locate, stems
from lorakiln.text.sentences import length

if TYPE_CHECKING:
    from lorakiln.models.span_reader import ScoredSpan

READ_WORDS = 130
"""Of a longer passage, the second reader gets the best segments, up to so many words."""
SPAN_WEIGHT = 3.0
"""A segment's score is the cross-encoder's logit, plus this times its share of the spans."""
CORRECT = 2.0
"""From these log odds up, the second reader accepts an answer in other words than the text's."""
SURE_SPAN = 0.7
"""With this confidence, a clause may answer why or how."""


@dataclass(frozen=True)
class Finding:
    pieces: Sequence[Piece]
    """The whole segments that answer, in order."""
    shown: Sequence[Piece]
    """Those, with what a person needs to judge them by, if they are in doubt."""
    confidence: float
    tokens: int
    short: str = ""
    """The few words of them that are answer enough, if any are."""
    verdict: str = ""
    """The word that comes before them, if the question asks for yes or no."""
    warnings: Sequence[Piece] = ()
    """Those of the pieces that are there to warn of the others."""


@dataclass(frozen=True)
class Finder:
    question: str
    passage: Passage
    scores: dict[Piece, float]
    """The passage's pieces in order, each with the cross-encoder's logit."""
    others: dict[Piece, float]
    """The same for all the hits that came near."""
    around: Sequence[Piece]
    spans: Sequence["ScoredSpan"]
    features: Features
    tokens: int
    verifier: Verifier | None

    def find(self, form: Form) -> Finding:
        pieces = list(self.scores)
        if self.passage.kind == "pair":
            confidence = confidence_of(self.passage.title, self.question)
            return Finding(pieces, pieces, confidence, self.tokens)
        row = tables.named_row(self.question, pieces)
        if form == "verdict" and self.verifier:
            return self._verdict(self.verifier, row)
        if row and form in ("fact", "overview"):
            return self._cell(row)
        if self.spans and (form == "fact" or (form == "reason" and self._is_clause_enough())):
            return self._fact()
        return self._comparison() if form == "comparison" else self._quote(form)

    def reconsidered(self, found: Finding, said: str, is_cited: bool) -> Finding:
        """Returns what was found, with the confidence in another's wording of the answer."""
        if self.passage.kind == "pair" or not self.verifier:
            return found if is_cited else replace(found, confidence=0)
        ends = None if parts_of(self.question)[1:] else self._place_of(said, (-1, -1))
        if ends and (cited := self._pieces_at(*ends)) and not cited[0].is_listing:
            features = self._reread()._replace(agreement=agreement(self.spans, *ends))
            return self._verified(said, cited, features)
        is_right = self.verifier.correct(self.question, said, found.shown) > CORRECT
        is_same = stems(found.short) & stems(said) or not found.short
        return found if is_right and is_same else replace(found, confidence=0)

    def _fact(self) -> Finding:
        """Answers with a span, unless that would be a part of a list, a row or a block of code."""
        text, ends = self.passage.text, consensus(self.spans)
        features, is_whole = self.features, True
        if self.verifier:
            said, is_whole, answerable = self.verifier.read(self.question, self._focused())
            ends = self._place_of(said, ends) or ends
            features = features._replace(reread=answerable)
        start, end = whole_words(text, *ends)
        features = features._replace(agreement=agreement(self.spans, start, end))
        cited = self._pieces_at(start, end)
        if listed := selection.list_asked_for(self.question, cited[-1], start, self.around):
            return self._finding("quote", features, listed)
        if not is_whole or any(each.segment.kind in ("code", "row", "header") for each in cited):
            return self._finding("quote", features, cited)
        if not may_answer(self.question, text[start:end]):
            return replace(self._finding("span", features, cited), confidence=0)
        found = self._verified(text[start:end], cited, features)
        if twins := selection.twins(found.short, cited, self.around):
            both = selection.completed([*cited, *twins], self.around)
            return replace(found, pieces=both, shown=both, short="")
        return found

    def _verified(self, said: str, cited: Sequence[Piece], features: Features) -> Finding:
        """Returns a short answer that lies in the cited pieces, with the confidence in it."""
        if not self.verifier:
            return replace(self._finding("span", features, cited), short=said)
        correct = self.verifier.correct(self.question, said, window(self.around, cited, BEFORE, 0))
        found = self._finding("span", features._replace(correct=correct), cited)
        found = replace(found, short=said)
        is_revoked = self.verifier.is_revoked(self.question, said, cited, self.around)
        return self._taken_back(found) if is_revoked else found

    def _cell(self, row: Piece) -> Finding:
        """Answers with the cell, or with the row if the question names no column."""
        cell = tables.named_cell(self.question, row)
        found = self._finding("quote" if cell is None else "cell", self._reread(row), [row])
        if cell == "":
            return replace(found, confidence=0)
        alone = [p for p in self.around if p == row or (p.about == row.about and not p.is_listing)]
        verifier = self.verifier if alone[-1] != row else None  # only a later note can revoke it
        if cell and verifier and verifier.is_revoked(self.question, cell, [row], alone):
            shown = selection.completed(window(alone, [row], 0, AFTER), self.around)
            return replace(self._taken_back(found), shown=shown)
        return replace(found, short=cell or "")

    def _verdict(self, verifier: Verifier, row: Piece | None) -> Finding:
        chosen = [row] if row else selection.select("verdict", self._weighed(), self.around)
        chosen += [] if row else selection.other_sides(self.question, chosen, self.scores)
        read = window(self.around, self._focused(row), 0, 0 if row else 1)
        odds = verifier.verdict(self.question, read)
        found = self._finding("verdict", self._reread(row)._replace(correct=abs(odds)), chosen)
        return replace(found, verdict="Yes." if odds > 0 else "No.")

    def _quote(self, form: Form) -> Finding:
        chosen = selection.select(form, self._weighed(), self.around)
        warnings = self.verifier.warnings(chosen, self.around) if self.verifier else []
        kind: Kind = "reason" if form == "reason" else "quote"
        found = self._finding(kind, self._reread(), [*chosen, *warnings])
        return replace(found, warnings=warnings)

    def _comparison(self) -> Finding:
        """Quotes both sides, from several hits if need be."""
        chosen = selection.select("comparison", self.scores, self.around)
        sides = selection.other_sides(self.question, chosen, self.others)
        pieces = [*dict.fromkeys([*chosen, *(p for s in sides for p in (s.header, s) if p)])]
        features = Features.of(self.question, prose(pieces), *self.features[:2])
        highest = 0.0 if needs_a_conclusion(self.question) else 1.0
        if verifier := self.verifier:
            reading = verifier.read(self.question, pieces, answers=False)
            features = features._replace(reread=reading.answerable)
            sections = {piece.about: piece for piece in pieces}.values()
            if any(verifier.is_outdated(self.question, piece) for piece in sections):
                highest = min(highest, TAKEN_BACK)
        return Finding(pieces, pieces, min(features.confidence("quote"), highest), self.tokens)

    def _finding(self, kind: Kind, features: Features, chosen: Sequence[Piece]) -> Finding:
        pieces = selection.completed(chosen, self.around)
        before, after = int(pieces[0].leans_back), int(not pieces[-1].is_listing)
        near = window(self.around, pieces, before, after)
        shown = [each for each in near if each in pieces or each.about == pieces[-1].about]
        found = Finding(pieces, shown, features.confidence(kind), self.tokens)
        is_outdated = self.verifier and self.verifier.is_outdated(self.question, chosen[0])
        return self._taken_back(found) if is_outdated else found

    def _taken_back(self, found: Finding) -> Finding:
        """Shows what follows too, and the best piece of another section, which may be the new."""
        shown = window(self.around, found.pieces, BEFORE, AFTER + 1)
        elsewhere = [piece for piece in self.others if piece.about != found.pieces[0].about]
        best = sorted(elsewhere, key=self.others.__getitem__)[-1:]
        shown += [p for p in best if p not in shown and p.passage.document == self.passage.document]
        return replace(found, shown=shown, confidence=min(found.confidence, TAKEN_BACK))

    def _reread(self, row: Piece | None = None) -> Features:
        if not self.verifier:
            return self.features
        reading = self.verifier.read(self.question, self._focused(row), answers=False)
        return self.features._replace(reread=reading.answerable)

    def _focused(self, row: Piece | None = None) -> list[Piece]:
        """Returns what the second reader is to read. Given a row, it gets no other."""
        kept, words, scores = set[Piece](), 0.0, self._weighed()
        for piece in sorted(scores, key=lambda p: (p == row, scores[p]), reverse=True):
            if words < READ_WORDS and not (row and piece.header and piece != row):
                kept.add(piece)
                words += length(piece.prose)
        return [piece for piece in scores if piece in kept]

    def _place_of(self, said: str, first: tuple[int, int]) -> tuple[int, int] | None:
        """Returns where the passage has these words: by the first span, or else the best."""

        def rank(piece: Piece) -> tuple[bool, float]:
            return piece.segment.start <= first[0] < piece.segment.end, self.scores[piece]

        for piece in sorted(self.scores, key=rank, reverse=True):
            if found := locate(said, piece.text):
                return piece.segment.start + found[0], piece.segment.start + found[1]
        return None

    def _pieces_at(self, start: int, end: int) -> list[Piece]:
        return [p for p in self.scores if p.segment.start < end and start < p.segment.end]

    def _is_clause_enough(self) -> bool:
        features = self.features._replace(agreement=agreement(self.spans, *consensus(self.spans)))
        return "`" not in self.passage.text and features.confidence("span") >= SURE_SPAN

    def _weighed(self) -> dict[Piece, float]:
        """Returns the scores, raised for the pieces in which the span reader sees an answer."""

        def share(start: int, end: int) -> float:
            return sum(span.probability for span in self.spans if start <= span.start < end)

        return {p: own + SPAN_WEIGHT * share(*p.segment[:2]) for p, own in self.scores.items()}
