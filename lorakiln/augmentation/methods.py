"""Gets question-answer pairs from a model, in the way that `augment.method` chooses."""

import random
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from lorakiln.augmentation.backends.base import LLMReply, LLMRequest
from lorakiln.augmentation.filters import (
    agrees,
    is_junk,
    leaks_answer,
    supports,
    supports_own_words,
)
from lorakiln.augmentation.parsing import read_pairs
from lorakiln.augmentation.spans import spans, starts_with_pronoun
from lorakiln.schemas.config import Augment
from lorakiln.schemas.keys import seed
from lorakiln.schemas.records import Pair, Passage, titled
from lorakiln.text.sentences import length, sentences

QUESTION_TOKENS = 40
SPAN_QUESTION_TOKENS = 32
ANSWER_TOKENS = 24
LONG_ANSWER_TOKENS = 64
PAIRS_PER_REPLY = 12
FIRST_TRIES = 2
"""A span gets the rest of its questions only if one of its first this many gave a pair."""
SPANS_PER_WANTED_PAIR = 4
"""The spans to try for each of `max_pairs`. About half of all spans give a pair at first try."""
ACCEPTED_SHARE, ANSWERED_SHARE = 0.7, 0.8
"""For estimates: the share of spans that get all their questions, and of questions answered."""

_TITLE_LINE = re.compile(r"^[^{\n]*\{title\}[^{\n]*\n", re.MULTILINE)


@dataclass(eq=False)
class AugmentationState:
    key: str
    passage: Passage
    pieces: list[str]
    """The model is shown these stretches of the passage, one at a time."""
    pairs: list[Pair] = field(default_factory=list)
    tokens: int = 0

    def request(
        self, template: str, piece: str, limit: int, number: int | None = None, **more: object
    ) -> LLMRequest:
        """Returns a request for the prompt's `number`th sample, or a greedy one if it is None."""
        if not self.passage.title:
            template = _TITLE_LINE.sub("", template)
        prompt = template.format(title=self.passage.title, text=piece, **more)
        own_seed = None if number is None else seed(self.key, prompt, number)
        return LLMRequest(prompt, limit, own_seed, optional=length(piece) < 2)

    def keep_if_supported(self, piece: str, question: str, answer: str) -> bool:
        pair = Pair(question.strip("* "), answer.strip().strip('*"').rstrip("."))
        if supported := supports(titled(self.passage.title, piece), pair):
            self.pairs.append(pair)
        return supported


Generate = Callable[[list[tuple[AugmentationState, LLMRequest]]], list[LLMReply]]
"""Returns the reply to each request, and adds its tokens to that request's state."""


class _Asked(NamedTuple):
    state: AugmentationState
    piece: str
    question: str


class _Target(NamedTuple):
    state: AugmentationState
    piece: str
    span: str


class _Method:
    sentences_per_piece = 1

    def __init__(self, recipe: Augment) -> None:
        self._recipe = recipe


class BySpans(_Method):
    """Picks a span, asks for a question about it, and keeps the pair if the answer matches."""

    def requests(self, state: AugmentationState) -> int:
        return len(self._targets(state)) * min(FIRST_TRIES, self._recipe.span_questions)

    def expected_replies(self, state: AugmentationState) -> float:
        later = ACCEPTED_SHARE * max(0, self._recipe.span_questions - FIRST_TRIES)
        return (self.requests(state) + later * len(self._targets(state))) * (1 + ANSWERED_SHARE)

    def fill(self, states: list[AugmentationState], generate: Generate) -> None:
        numbers = range(self._recipe.span_questions)
        answers: dict[_Asked, str] = {}
        targets = [target for state in states for target in self._targets(state)]
        accepted = self._ask(targets, numbers[:FIRST_TRIES], answers, generate)
        self._ask(accepted, numbers[FIRST_TRIES:], answers, generate)

    def _targets(self, state: AugmentationState) -> list[_Target]:
        targets, min_letters = [], self._recipe.min_span_letters
        for before, piece in zip(["", *state.pieces], state.pieces, strict=False):
            shown = f"{before} {piece}" if before and starts_with_pronoun(piece) else piece
            targets += [_Target(state, shown, span) for span in spans(piece, min_letters)]
        if self._recipe.max_pairs is None:
            return targets
        count = SPANS_PER_WANTED_PAIR * (self._recipe.max_pairs + self._recipe.probes)
        return random.Random(state.key).sample(targets, min(count, len(targets)))

    def _ask(
        self, targets: list[_Target], numbers: range, answers: dict[_Asked, str], generate: Generate
    ) -> list[_Target]:
        """Returns the targets that gave a pair. Question 0 is greedy, and the rest are sampled."""
        prompt = self._recipe.prompts.span or ""
        slots = [(target, number) for target in targets for number in numbers]
        requests = [
            (state, state.request(prompt, piece, SPAN_QUESTION_TOKENS, n or None, answer=span))
            for (state, piece, span), n in slots
        ]
        asked = [
            (target, _Asked(target.state, target.piece, question))
            for (target, _), reply in zip(slots, generate(requests), strict=True)
            if (question := _first_line(reply)) and not leaks_answer(question, target.span)
        ]
        # Junk is dropped in the end, so its answer matters only if it may earn more questions.
        if self._recipe.varied and numbers.stop == self._recipe.span_questions:
            asked = [(t, a) for t, a in asked if not is_junk(a.state.passage.titled, a.question)]
        answers |= _answers(generate, self._recipe, (a for _, a in asked if a not in answers))
        accepted = [
            target
            for target, each in asked
            if agrees(target.span, answers[each])
            and each.state.keep_if_supported(each.piece, each.question, answers[each])
        ]
        return list(dict.fromkeys(accepted))


class BySentences(_Method):
    """Samples any question about a sentence, then its answer."""

    def requests(self, state: AugmentationState) -> int:
        return len(state.pieces) * self._recipe.questions

    def expected_replies(self, state: AugmentationState) -> float:
        return self.requests(state) * (1 + ANSWERED_SHARE)

    def fill(self, states: list[AugmentationState], generate: Generate) -> None:
        prompt = self._recipe.prompts.question
        slots = [(s, p, n) for s in states for p in s.pieces for n in range(self._recipe.questions)]
        requests = [(s, s.request(prompt, p, QUESTION_TOKENS, n)) for s, p, n in slots]
        asked = [
            _Asked(state, piece, question)
            for (state, piece, _), reply in zip(slots, generate(requests), strict=True)
            if (question := _first_line(reply))
        ]
        for (state, piece, question), answer in _answers(generate, self._recipe, asked).items():
            state.keep_if_supported(piece, question, answer)


class ByLists(_Method):
    """Asks for many pairs in one reply, which takes a model that follows instructions."""

    sentences_per_piece = 8
    """Pieces are this short so that a long document fits any context."""

    def requests(self, state: AugmentationState) -> int:
        return sum(len(list(self._counts(piece))) for piece in state.pieces)

    def expected_replies(self, state: AugmentationState) -> float:
        return self.requests(state)

    def fill(self, states: list[AugmentationState], generate: Generate) -> None:
        pieces = [(state, piece) for state in states for piece in state.pieces]
        unread = self._ask(pieces, generate)
        # A small local model often writes no list, and its passage is then trained on the text.
        if self._recipe.endpoint and unread and (unread := self._ask([*unread], generate, True)):
            raise unreadable(next(iter(unread.values())))

    def _ask(
        self, pieces: list[tuple[AugmentationState, str]], generate: Generate, again: bool = False
    ) -> dict[tuple[AugmentationState, str], str]:
        """Keeps the supported pairs. Returns the pieces whose replies had none, with one reply."""
        prompt, varied = self._recipe.prompts.pairs, self._recipe.varied
        max_tokens = QUESTION_TOKENS + ANSWER_TOKENS + (LONG_ANSWER_TOKENS if varied else 0)
        slots = [(s, p, -1 - n if again else n, c) for s, p in pieces for n, c in self._counts(p)]
        requests = [(s, s.request(prompt, p, c * max_tokens, n, count=c)) for s, p, n, c in slots]
        said, read = {}, set()
        replies = zip(slots, requests, generate(requests), strict=True)
        for (state, piece, _, _), (_, request), reply in replies:
            if not request.optional:
                said[state, piece] = reply.text
            for pair in read_pairs(reply, long_answers=varied):
                read.add((state, piece))
                if not varied:
                    state.keep_if_supported(piece, pair.question, pair.answer)
                elif supports_own_words(titled(state.passage.title, piece), pair):
                    state.pairs.append(pair)
        return {piece: text for piece, text in said.items() if piece not in read}

    def _counts(self, piece: str) -> Iterator[tuple[int, int]]:
        """Numbers the requests for a piece, and says how many pairs each asks for."""
        wanted = self._recipe.questions * len(sentences(piece))
        if self._recipe.max_pairs is not None:
            wanted = self._recipe.max_pairs + self._recipe.probes
        for number, done in enumerate(range(0, wanted, PAIRS_PER_REPLY)):
            yield number, min(PAIRS_PER_REPLY, wanted - done)


def method_name(recipe: Augment, follows_instructions: bool) -> str:
    if recipe.method == "list" or (recipe.method == "auto" and follows_instructions):
        return "rounds" if recipe.passage_pairs else "list"
    if recipe.method != "auto":
        return recipe.method
    return "spans" if recipe.prompts.span else "sentences"


def unreadable(reply: str) -> ValueError:
    said = " ".join(reply.split())
    return ValueError(f"no pair can be read in the endpoint's replies, such as {said[:80]!r}")


def _answers(generate: Generate, recipe: Augment, asked: Iterable[_Asked]) -> dict[_Asked, str]:
    distinct = list(dict.fromkeys(asked))
    prompt = recipe.prompts.answer
    requests = [(s, s.request(prompt, p, ANSWER_TOKENS, question=q)) for s, p, q in distinct]
    return dict(zip(distinct, map(_first_line, generate(requests)), strict=True))


def _first_line(reply: LLMReply) -> str:
    return reply.text.partition("\n")[0].strip() if reply.complete else ""
