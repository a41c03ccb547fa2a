"""Has a model write rewrites of passages, and question-answer pairs about them."""

import random
from collections import Counter
from collections.abc import Iterator, Sequence

from lorakiln.augmentation.backends.base import LLMBackend, LLMReply, LLMRequest
from lorakiln.augmentation.filters import is_faithful, one_answer_each
from lorakiln.augmentation.methods import choose_method
from lorakiln.augmentation.state import AugmentationState, Generate
from lorakiln.schemas.config import Augment
from lorakiln.schemas.records import Augmentation, Passage
from lorakiln.schemas.sentences import length, sentences
from lorakiln.schemas.work import Advance

SHORT_SENTENCE_WORDS = 5


class Augmenter:
    def __init__(self, backend: LLMBackend, recipe: Augment) -> None:
        self._backend = backend
        self._recipe = recipe
        self._method = choose_method(recipe, backend.follows_instructions)

    def augment(
        self, passages: Sequence[tuple[str, Passage]], advance: Advance = lambda done: None
    ) -> list[tuple[Augmentation, int]]:
        """For each augmentation key and passage: the augmentation, and the tokens generated.

        `advance` hears of progress, in passages, as replies come in.
        """
        drafts = [
            AugmentationState(key, passage, self._pieces(passage.text)) for key, passage in passages
        ]
        expected = sum(
            self._method.expected_replies(draft) + self._recipe.rewrites * len(draft.pieces)
            for draft in drafts
        )
        reported = 0.0

        def on_replies(count: int) -> None:
            nonlocal reported
            more = min(len(drafts) * count / max(expected, 1), 0.98 * len(drafts) - reported)
            reported += more
            advance(more)

        def generate(requests: list[tuple[AugmentationState, LLMRequest]]) -> list[LLMReply]:
            replies = self._backend.generate([request for _, request in requests], on_replies)
            for (draft, _), reply in zip(requests, replies, strict=True):
                draft.tokens += reply.tokens
            return replies

        self._method.fill(drafts, generate)
        rewritten = list(zip(drafts, self._rewrite(drafts, generate), strict=True))
        advance(len(drafts) - reported)
        return [(self._finished(draft, rewrites), draft.tokens) for draft, rewrites in rewritten]

    def requests(self, passage: Passage) -> int:
        """How many requests for pairs the passage starts with."""
        return self._method.requests(AugmentationState("", passage, self._pieces(passage.text)))

    def _pieces(self, text: str) -> list[str]:
        pieces: list[str] = []
        for sentence in sentences(text):
            if pieces and length(pieces[-1]) < SHORT_SENTENCE_WORDS:
                pieces[-1] += f" {sentence}"
            else:
                pieces.append(sentence)
        size = self._method.sentences_per_piece
        return [" ".join(pieces[i : i + size]) for i in range(0, len(pieces), size)]

    def _rewrite(self, drafts: list[AugmentationState], generate: Generate) -> Iterator[list[str]]:
        """A piece whose rewrite is unfaithful stays as it was, so a rewrite loses no sentence."""
        prompt, numbers = self._recipe.prompts.rewrite, range(self._recipe.rewrites)
        requests = [
            (draft, draft.request(prompt, piece, 16 + int(2.5 * length(piece)), number))
            for draft in drafts
            for number in numbers
            for piece in draft.pieces
        ]
        replies = iter(generate(requests))
        for draft in drafts:
            texts = [" ".join(_better(p, next(replies)) for p in draft.pieces) for _ in numbers]
            yield [text for text in dict.fromkeys(texts) if text != " ".join(draft.pieces)]

    def _finished(self, draft: AugmentationState, rewrites: list[str]) -> Augmentation:
        """A probe's answer stays in training under another question, so it costs no fact."""
        pairs = one_answer_each(draft.pairs)
        shuffled = random.Random(draft.key).sample(pairs, len(pairs))
        askings = Counter(pair.answer for pair in pairs)
        spare = {pair.answer: pair for pair in shuffled if askings[pair.answer] > 1}
        probes = list(spare.values())[: self._recipe.probes]
        kept = set([pair for pair in shuffled if pair not in probes][: self._recipe.max_pairs])
        trained = [pair for pair in pairs if pair in kept]
        return Augmentation(draft.passage.title, draft.passage.text, rewrites, trained, probes)


def _better(piece: str, reply: LLMReply) -> str:
    return reply.text if reply.complete and is_faithful(piece, reply.text) else piece
