"""Asks the second reader whether a text, read with its neighbours, bears an answer out."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

from lorakiln.answering.readers.context import Piece, prose, window
from lorakiln.models.compute import ComputeThread
from lorakiln.queries.forms import asks_of_the_past
from lorakiln.queries.wording import wording
from lorakiln.text.english import stems

if TYPE_CHECKING:
    from lorakiln.models.seq2seq_reader import Rereading, Seq2SeqReader

MAX_ANSWER_TOKENS = 24
BEFORE, AFTER = 1, 2
"""An answer is verified with so many segments before and after its own."""
TAKEN_BACK = 0.2
"""The highest confidence in an answer that the text takes back."""
FOLLOWS = 2.0
"""From these log odds up a claim follows from a text. A plausible invention gets almost as much."""
REVOKED, OUTDATED, WARNING = -0.2, -0.2, 1.4
"""From these log odds up an answer is taken back, a heading archives it, and a sentence warns."""


@dataclass(frozen=True)
class Verifier:
    model: "Seq2SeqReader"
    compute: ComputeThread

    def read(self, question: str, pieces: Sequence[Piece], answers: bool = True) -> "Rereading":
        """Reads the pieces. Unless it `answers`, it only says whether they have an answer."""
        limit = MAX_ANSWER_TOKENS if answers else 0
        return self.compute.run(partial(self.model.read, question, prose(pieces), limit))

    def verdict(self, question: str, pieces: Sequence[Piece]) -> float:
        """Returns the log odds that the answer is yes."""
        return self._affirms(f"{prose(pieces)}\n\n{question}")[0]

    def correct(self, question: str, answer: str, cited: Sequence[Piece]) -> float:
        """Returns the log odds that the answer is what the pieces say of the thing asked for."""
        asked = "Does the response correctly answer the question?"
        text = f'{prose(cited)}\n\nQuestion: "{question}"\n\nResponse: "{answer}"'
        return self._affirms(f"{text}\n\n{asked}")[0]

    def follows(self, claim: str, text: str) -> bool:
        asked = f"Hypothesis: {claim}\n\nDoes the premise entail the hypothesis?"
        return self._affirms(f"Premise: {text}\n\n{asked}")[0] > FOLLOWS

    def is_revoked(
        self, question: str, answer: str, cited: Sequence[Piece], around: Sequence[Piece]
    ) -> bool:
        """Says whether the text takes the answer back, unless the question asks for that."""
        if asks_of_the_past(question) or wording(question).is_negated:
            return False
        text = prose(window(around, cited, 0, AFTER))
        asked = f'"{answer}" is no longer valid, has been replaced, or is not allowed'
        return self._affirms(f"{text}\n\nDoes the text say that {asked}?")[0] > REVOKED

    def is_outdated(self, question: str, piece: Piece) -> bool:
        """Says whether the piece is in a section on how things were, which wasn't asked for."""
        headings = " > ".join(filter(None, (piece.passage.title, piece.heading))).split(" > ")[1:]
        unasked = [each for each in headings if not stems(each) <= stems(question)]
        if not unasked or asks_of_the_past(question):
            return False
        asked = "Does this heading say that its section is archived, deprecated or obsolete?"
        return max(self._affirms(*(f'Heading: "{h}"\n\n{asked}' for h in unasked))) > OUTDATED

    def warnings(self, steps: Sequence[Piece], around: Sequence[Piece]) -> list[Piece]:
        """Returns the sentences just before and after the steps that warn."""
        near = window(around, steps, AFTER, AFTER)
        beside = [p for p in near if p not in steps and p.segment.kind == "sentence"]
        odds = self._affirms(*(f'"{each.prose}"\n\nIs this a warning?' for each in beside))
        return [piece for piece, each in zip(beside, odds, strict=True) if each > WARNING]

    def _affirms(self, *prompts: str) -> list[float]:
        return self.compute.run(partial(self.model.affirms, prompts)) if prompts else []
