"""Has a model write rewrites of passages, and question-answer pairs about them."""

import random
from collections import Counter
from collections.abc import Iterator, Sequence

from lorakiln.augmentation import kinds
from lorakiln.augmentation.backends.base import LLMBackend, LLMReply, LLMRequest
from lorakiln.augmentation.filters import is_faithful, is_junk, one_answer_each
from lorakiln.augmentation.methods import (
    AugmentationState,
    ByLists,
    BySentences,
    BySpans,
    Generate,
    method_name,
)
from lorakiln.augmentation.rounds import ByRounds
from lorakiln.augmentation.support import Judge
from lorakiln.schemas.config import Augment
from lorakiln.schemas.records import Augmentation, Pair, Passage
from lorakiln.schemas.work import Advance
from lorakiln.text.english import content_words
from lorakiln.text.segments import segments
from lorakiln.text.sentences import length, sentences, words

SHORT_SENTENCE_WORDS = 5
ENOUGH_SHARE = 0.7
"""A bake warns of passages that keep a smaller share of the pairs that were asked for."""


class Augmenter:
    def __init__(self, backend: LLMBackend, recipe: Augment, judge: Judge | None = None) -> None:
        self._backend = backend
        self._recipe = recipe
        methods: dict[str, BySpans | BySentences | ByLists | ByRounds] = {
            "spans": BySpans(recipe),
            "sentences": BySentences(recipe),
            "list": ByLists(recipe),
            "rounds": ByRounds(recipe, judge),
        }
        self._method = methods[method_name(recipe, backend.follows_instructions)]
        self._completes_openings = recipe.varied and not backend.follows_instructions

    def augment(
        self, passages: Sequence[tuple[str, Passage]], advance: Advance = lambda done: None
    ) -> list[tuple[Augmentation, int]]:
        """Returns for each key and passage its augmentation, and the number of tokens generated.

        `advance` is called with the progress, in passages, as replies come in.
        """
        written = [(key, p) for key, p in passages if p.kind == "text"]
        if len(written) < len(passages):
            advance(len(passages) - len(written))
        results = iter(self._write(written, advance))
        return [next(results) if p.kind == "text" else (_own_pair(p), 0) for _, p in passages]

    def _write(
        self, passages: Sequence[tuple[str, Passage]], advance: Advance
    ) -> list[tuple[Augmentation, int]]:
        states = [
            AugmentationState(key, passage, self._pieces(passage.text)) for key, passage in passages
        ]
        expected = sum(
            self._method.expected_replies(state)
            + self._recipe.rewrites * len(state.pieces)
            + (kinds.model_requests(state.passage) if self._completes_openings else 0)
            for state in states
        )
        reported = 0.0

        def on_replies(count: int) -> None:
            nonlocal reported
            more = min(len(states) * count / max(expected, 1), 0.98 * len(states) - reported)
            reported += more
            advance(more)

        def generate(requests: list[tuple[AugmentationState, LLMRequest]]) -> list[LLMReply]:
            replies = self._backend.generate([request for _, request in requests], on_replies)
            for (state, _), reply in zip(requests, replies, strict=True):
                state.tokens += reply.tokens
            return replies

        self._method.fill(states, generate)
        if self._recipe.varied and not isinstance(self._method, ByRounds):
            self._vary(states, generate)
        rewritten = list(zip(states, self._rewrite(states, generate), strict=True))
        advance(len(states) - reported)
        return [(self._finished(state, rewrites), state.tokens) for state, rewrites in rewritten]

    def requests(self, passage: Passage) -> int:
        """Returns how many requests for pairs the passage starts with."""
        return self._method.requests(AugmentationState("", passage, self._pieces(passage.text)))

    def falls_short(self, passage: Passage, made: Augmentation) -> bool:
        """Says whether the model wrote, or the filters left, far fewer pairs than were wanted."""
        if passage.kind != "text" or not isinstance(self._method, ByRounds):
            return False
        return len(made.pairs) + len(made.probes) < ENOUGH_SHARE * self._method.wanted(passage)

    def _vary(self, states: list[AugmentationState], generate: Generate) -> None:
        for state in states:
            text = state.passage.titled
            state.pairs = [pair for pair in state.pairs if not is_junk(text, pair.question)]
            if self._completes_openings:
                state.pairs = [kinds.widened(pair, state.passage) for pair in state.pairs]
            state.pairs += kinds.rule_pairs(state.key, state.passage)
        if self._completes_openings:
            kinds.add_model_questions(states, self._recipe, generate)

    def _pieces(self, text: str) -> list[str]:
        size = self._method.sentences_per_piece
        if self._recipe.varied and size > 1:  # steps and code keep their lines
            found = segments(text)
            groups = (found[i : i + size] for i in range(0, len(found), size))
            return [text[group[0].start : group[-1].end] for group in groups]
        pieces: list[str] = []
        for sentence in sentences(text):
            if pieces and length(pieces[-1]) < SHORT_SENTENCE_WORDS:
                pieces[-1] += f" {sentence}"
            else:
                pieces.append(sentence)
        return [" ".join(pieces[i : i + size]) for i in range(0, len(pieces), size)]

    def _rewrite(self, states: list[AugmentationState], generate: Generate) -> Iterator[list[str]]:
        """Yields each passage's rewrites. A piece whose rewrite is unfaithful stays as it was."""
        prompt, numbers = self._recipe.prompts.rewrite, range(self._recipe.rewrites)
        requests = [
            (state, state.request(prompt, piece, 16 + int(2.5 * length(piece)), number))
            for state in states
            for number in numbers
            for piece in state.pieces
        ]
        replies = iter(generate(requests))
        for state in states:
            texts = [
                " ".join(_if_faithful(p, next(replies)) for p in state.pieces) for _ in numbers
            ]
            yield [text for text in dict.fromkeys(texts) if text != " ".join(state.pieces)]

    def _finished(self, state: AugmentationState, rewrites: list[str]) -> Augmentation:
        """Splits off the probes, choosing only pairs whose answers another pair still teaches."""
        pairs = one_answer_each(state.pairs)
        shuffled = random.Random(state.key).sample(pairs, len(pairs))
        counts = Counter(pair.answer for pair in pairs)
        spare = {pair.answer: pair for pair in shuffled if counts[pair.answer] > 1}
        probes = list(spare.values())[: self._recipe.probes]
        kept = set([pair for pair in shuffled if pair not in probes][: self._recipe.max_pairs])
        trained = [pair for pair in pairs if pair in kept]
        return Augmentation(state.passage.title, state.passage.text, rewrites, trained, probes)


def _own_pair(passage: Passage) -> Augmentation:
    """Keeps a user's pair unfiltered, and adds the question as it might be typed in a hurry."""
    question = passage.title
    forms = (question, " ".join(words(question)), " ".join(content_words(question)))
    pairs = [Pair(form, passage.text) for form in dict.fromkeys(forms) if form]
    return Augmentation(passage.title, passage.text, [], pairs, kind="pair")


def _if_faithful(piece: str, reply: LLMReply) -> str:
    return reply.text if reply.complete and is_faithful(piece, reply.text) else piece
