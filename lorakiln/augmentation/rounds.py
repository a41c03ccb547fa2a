"""Gets a passage's many pairs from a strong model, in rounds that each see the earlier questions.

A reply that is cut off keeps its whole pairs, and the next round asks for what is still missing.
"""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise

from lorakiln.augmentation.backends.base import LLMReply, LLMRequest
from lorakiln.augmentation.methods import AugmentationState, ByLists, Generate, unreadable
from lorakiln.augmentation.parsing import read_pairs
from lorakiln.augmentation.support import TABLE, Judge, supported
from lorakiln.schemas.config import Augment
from lorakiln.schemas.records import NOT_STATED, Pair, Passage
from lorakiln.text.segments import segments
from lorakiln.text.sentences import length, words

PAIRS_PER_ROUND, MAX_PAIR_TOKENS = 40, 64
PIECE_WORDS = 300
"""A longer passage is shown in pieces, each of which gets a passage's number of pairs."""
PAIRS_PER_WORD, PAIRS_PER_CELL, DENSEST = 4, 4, 3
"""A short text gets fewer pairs than `passage_pairs`, and a table up to `DENSEST` times as many."""
SHOWN_QUESTIONS = 150
"""A round sees this many of the latest questions, so that it fits a context of 4,096 tokens."""
MIN_GAIN, MAX_LEAN_ROUNDS = 4, 2
"""A piece is done after so many rounds that each brought fewer new pairs than that."""
MAX_NEAR_MISS_SHARE = 1 / 6
"""More of them would teach an adapter to refuse."""
_CHARACTERS_PER_TOKEN, _QUESTION_TOKENS, _PAIR_TOKENS = 4, 13, 22

_AFTERWORD = re.compile(r"(?<![:\s])[ \t]*\n(?:\s*\n(?!\s*(?:```|[-*] |\d+[.)] ))|#+ ).*", re.S)
_FULL_STOP = re.compile(r"(?<=\w[a-z\d`)])\.\Z")


@dataclass
class _Piece:
    state: AugmentationState
    text: str
    wanted: int
    pairs: dict[tuple[str, ...], Pair] = field(default_factory=dict)
    """Has what the model wrote, by each question's words."""
    rounds: int = 0
    lean_rounds: int = 0
    last_reply: str = ""

    @property
    def is_done(self) -> bool:
        return len(self.pairs) >= self.wanted or self.lean_rounds >= MAX_LEAN_ROUNDS

    def add(self, reply: LLMReply) -> None:
        before = len(self.pairs)
        for pair in read_pairs(reply, long_answers=True):
            self.pairs.setdefault(tuple(words(pair.question)), _tidied(pair))
        self.rounds, self.last_reply = self.rounds + 1, reply.text
        if len(self.pairs) - before < MIN_GAIN:
            self.lean_rounds += 1


class ByRounds:
    sentences_per_piece = ByLists.sentences_per_piece
    """Applies to rewrites alone."""

    def __init__(self, recipe: Augment, judge: Judge | None = None) -> None:
        self._recipe, self._judge = recipe, judge

    def requests(self, state: AugmentationState) -> int:
        return len(self._pieces(state))

    def expected_replies(self, state: AugmentationState) -> float:
        return sum(math.ceil(piece.wanted / PAIRS_PER_ROUND) for piece in self._pieces(state))

    def wanted(self, passage: Passage) -> int:
        """Returns how many pairs the model is asked for."""
        return sum(piece.wanted for piece in self._pieces(AugmentationState("", passage, [])))

    def tokens(self, passage: Passage) -> tuple[int, int]:
        """Estimates the prompt and completion tokens, for a model that writes what it is asked."""
        prompt = 0
        for piece in self._pieces(AugmentationState("", passage, [])):
            own = len(self._request(piece).prompt) // _CHARACTERS_PER_TOKEN
            for written in range(0, piece.wanted, PAIRS_PER_ROUND):
                prompt += own + min(written, SHOWN_QUESTIONS) * _QUESTION_TOKENS
        return prompt, self.wanted(passage) * _PAIR_TOKENS

    def fill(self, states: list[AugmentationState], generate: Generate) -> None:
        pieces = [piece for state in states for piece in self._pieces(state)]
        while unfinished := [piece for piece in pieces if not piece.is_done]:
            replies = generate([(piece.state, self._request(piece)) for piece in unfinished])
            for piece, reply in zip(unfinished, replies, strict=True):
                piece.add(reply)
        for piece in pieces:
            if self._recipe.endpoint and not piece.pairs and not self._request(piece).optional:
                raise unreadable(piece.last_reply)
            kept = supported(piece.state.passage, list(piece.pairs.values()), self._judge)
            near_misses = [pair for pair in kept if pair.answer == NOT_STATED]
            excess = near_misses[int(MAX_NEAR_MISS_SHARE * len(kept)) :]
            piece.state.pairs += [pair for pair in kept if pair not in excess]

    def _request(self, piece: _Piece) -> LLMRequest:
        prompts, count = self._recipe.prompts, min(PAIRS_PER_ROUND, piece.wanted - len(piece.pairs))
        asked = [pair.question for pair in piece.pairs.values()][-SHOWN_QUESTIONS:]
        template = f"{prompts.pairs}\n\n{prompts.more}" if asked and prompts.more else prompts.pairs
        limit = max(count, MIN_GAIN) * MAX_PAIR_TOKENS
        return piece.state.request(
            template, piece.text, limit, piece.rounds, count=count, questions="\n".join(asked)
        )

    def _pieces(self, state: AugmentationState) -> list[_Piece]:
        return [_Piece(state, text, self._count(text)) for text in _split(state.passage.text)]

    def _count(self, text: str) -> int:
        recipe, usual = self._recipe, self._recipe.passage_pairs or 0
        rows = [each.of(text) for each in segments(text) if each.kind == "row"]
        cells = sum(len(re.findall(r"\| *[^|\s]", row)) for row in rows)
        count = max(
            min(usual, math.ceil(PAIRS_PER_WORD * length(text))),
            min(DENSEST * usual, PAIRS_PER_CELL * cells),
        )
        return min(count, recipe.max_pairs + recipe.probes) if recipe.max_pairs else count


def _split(text: str) -> Iterator[str]:
    """Yields pieces of about equal length. One that starts within a table repeats its header."""
    size = length(text) / max(1, math.ceil(length(text) / PIECE_WORDS))
    starts = [0]
    for segment in segments(text):
        if length(text[starts[-1] : segment.start]) >= size:
            starts.append(segment.start)
    for start, end in pairwise([*starts, len(text)]):
        headers = (
            table[1] for table in TABLE.finditer(text) if table.end(1) <= start < table.end()
        )
        yield next(headers, "") + text[start:end].strip()


def _tidied(pair: Pair) -> Pair:
    """Takes off what a model adds to an answer: emphasis, a full stop, a heading or a farewell."""
    answer = pair.answer
    end = answer.rfind("```") + 1  # a code block may have blank lines and comments
    answer = answer[:end] + _AFTERWORD.sub("", answer[end:])
    answer = _FULL_STOP.sub("", answer.removeprefix("**").removesuffix("**").strip())
    if words(answer)[:2] == words(NOT_STATED):
        answer = NOT_STATED
    return Pair(pair.question, answer)
