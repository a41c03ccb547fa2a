"""The three ways to get question-answer pairs from a model: `augment.method` chooses."""

import random
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from lorakiln.augmentation.backends.base import LLMReply
from lorakiln.augmentation.filters import agrees, gives_away
from lorakiln.augmentation.spans import points_back, spans
from lorakiln.augmentation.state import AugmentationState, Generate
from lorakiln.schemas.config import Augment
from lorakiln.schemas.sentences import sentences

QUESTION_TOKENS = 40
SPAN_QUESTION_TOKENS = 32
ANSWER_TOKENS = 24
PAIRS_PER_REPLY = 12
FIRST_TRIES = 2
"""A span gets the rest of its questions only if one of so many led back to it."""
SPANS_PER_WANTED_PAIR = 4
"""Under `max_pairs`. About half of all spans give a pair at the first try."""
FRUITFUL_SHARE, ANSWERED_SHARE = 0.7, 0.8
"""For estimates: of spans, those that get all their questions; of questions, those answered."""

_PAIR = re.compile(
    r"\bQ(?:uestion)? ?\d*\**:\**[ \t]*(.+?)\s+[-*\d. ]*A(?:nswer)? ?\d*\**:\**[ \t]*(.+)"
)


class _Asked(NamedTuple):
    draft: AugmentationState
    piece: str
    question: str


class _Target(NamedTuple):
    draft: AugmentationState
    piece: str
    span: str


class BySpans:
    """Picks an answer, asks for its question, and keeps it if answering leads back there."""

    sentences_per_piece = 1

    def __init__(self, recipe: Augment) -> None:
        self._recipe = recipe

    def requests(self, draft: AugmentationState) -> int:
        return len(self._targets(draft)) * min(FIRST_TRIES, self._recipe.span_questions)

    def expected_replies(self, draft: AugmentationState) -> float:
        later = FRUITFUL_SHARE * max(0, self._recipe.span_questions - FIRST_TRIES)
        return (self.requests(draft) + later * len(self._targets(draft))) * (1 + ANSWERED_SHARE)

    def fill(self, drafts: list[AugmentationState], generate: Generate) -> None:
        numbers = range(self._recipe.span_questions)
        answers: dict[_Asked, str] = {}
        targets = [target for draft in drafts for target in self._targets(draft)]
        fruitful = self._ask(targets, numbers[:FIRST_TRIES], answers, generate)
        self._ask(fruitful, numbers[FIRST_TRIES:], answers, generate)

    def _targets(self, draft: AugmentationState) -> list[_Target]:
        targets = [
            _Target(draft, f"{before} {piece}" if before and points_back(piece) else piece, span)
            for before, piece in zip(["", *draft.pieces], draft.pieces, strict=False)
            for span in spans(piece)
        ]
        if self._recipe.max_pairs is None:
            return targets
        count = SPANS_PER_WANTED_PAIR * (self._recipe.max_pairs + self._recipe.probes)
        return random.Random(draft.key).sample(targets, min(count, len(targets)))

    def _ask(
        self, targets: list[_Target], numbers: range, answers: dict[_Asked, str], generate: Generate
    ) -> list[_Target]:
        """Returns the targets that gave a pair. Question 0 is the likeliest, the rest samples."""
        prompt = self._recipe.prompts.span or ""
        slots = [(target, number) for target in targets for number in numbers]
        requests = [
            (draft, draft.request(prompt, piece, SPAN_QUESTION_TOKENS, n or None, answer=span))
            for (draft, piece, span), n in slots
        ]
        asked = [
            (target, _Asked(target.draft, target.piece, question))
            for (target, _), reply in zip(slots, generate(requests), strict=True)
            if (question := _whole_line(reply)) and not gives_away(question, target.span)
        ]
        answers |= _answers(generate, self._recipe, (a for _, a in asked if a not in answers))
        fruitful = [
            target
            for target, each in asked
            if agrees(target.span, answers[each])
            and each.draft.keep_if_supported(each.piece, each.question, answers[each])
        ]
        return list(dict.fromkeys(fruitful))


class BySentences:
    """Samples any question about a sentence, then its answer."""

    sentences_per_piece = 1

    def __init__(self, recipe: Augment) -> None:
        self._recipe = recipe

    def requests(self, draft: AugmentationState) -> int:
        return len(draft.pieces) * self._recipe.questions

    def expected_replies(self, draft: AugmentationState) -> float:
        return self.requests(draft) * (1 + ANSWERED_SHARE)

    def fill(self, drafts: list[AugmentationState], generate: Generate) -> None:
        prompt = self._recipe.prompts.question
        slots = [(d, p, n) for d in drafts for p in d.pieces for n in range(self._recipe.questions)]
        requests = [(d, d.request(prompt, p, QUESTION_TOKENS, n)) for d, p, n in slots]
        asked = [
            _Asked(draft, piece, question)
            for (draft, piece, _), reply in zip(slots, generate(requests), strict=True)
            if (question := _whole_line(reply))
        ]
        for (draft, piece, question), answer in _answers(generate, self._recipe, asked).items():
            draft.keep_if_supported(piece, question, answer)


class ByLists:
    """Asks for many pairs in one reply, which takes a model that follows instructions."""

    sentences_per_piece = 8
    """So that a long document fits any context."""

    def __init__(self, recipe: Augment) -> None:
        self._recipe = recipe

    def requests(self, draft: AugmentationState) -> int:
        return sum(len(list(self._counts(piece))) for piece in draft.pieces)

    def expected_replies(self, draft: AugmentationState) -> float:
        return self.requests(draft)

    def fill(self, drafts: list[AugmentationState], generate: Generate) -> None:
        prompt, max_tokens = self._recipe.prompts.pairs, QUESTION_TOKENS + ANSWER_TOKENS
        slots = [(d, p, n, c) for d in drafts for p in d.pieces for n, c in self._counts(p)]
        requests = [(d, d.request(prompt, p, c * max_tokens, n, count=c)) for d, p, n, c in slots]
        for (draft, piece, _, _), reply in zip(slots, generate(requests), strict=True):
            whole_lines = reply.text if reply.complete else reply.text.rpartition("\n")[0]
            for question, answer in _PAIR.findall(whole_lines):
                draft.keep_if_supported(piece, question, answer)

    def _counts(self, piece: str) -> Iterator[tuple[int, int]]:
        """Numbers the requests for a piece, and says how many pairs each asks for."""
        wanted = self._recipe.questions * len(sentences(piece))
        if self._recipe.max_pairs is not None:
            wanted = self._recipe.max_pairs + self._recipe.probes
        for number, done in enumerate(range(0, wanted, PAIRS_PER_REPLY)):
            yield number, min(PAIRS_PER_REPLY, wanted - done)


def method_name(recipe: Augment, follows_instructions: bool) -> str:
    if recipe.method != "auto":
        return recipe.method
    return "list" if follows_instructions else "spans" if recipe.prompts.span else "sentences"


def choose_method(recipe: Augment, follows_instructions: bool) -> BySpans | BySentences | ByLists:
    if (name := method_name(recipe, follows_instructions)) == "spans":
        return BySpans(recipe)
    return ByLists(recipe) if name == "list" else BySentences(recipe)


def _answers(generate: Generate, recipe: Augment, asked: Iterable[_Asked]) -> dict[_Asked, str]:
    distinct = list(dict.fromkeys(asked))
    prompt = recipe.prompts.answer
    requests = [(d, d.request(prompt, p, ANSWER_TOKENS, question=q)) for d, p, q in distinct]
    return dict(zip(distinct, map(_whole_line, generate(requests)), strict=True))


def _whole_line(reply: LLMReply) -> str:
    return reply.text.partition("\n")[0].strip() if reply.complete else ""
