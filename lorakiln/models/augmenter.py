"""Has a model write rewrites of passages, and question-answer pairs about them."""

import random
from collections import Counter
from collections.abc import Iterator, Sequence

from lorakiln.models.drafts import Draft, write
from lorakiln.models.questioning import choose_method
from lorakiln.models.support import is_faithful, one_answer_each
from lorakiln.models.writer import Reply, Writer
from lorakiln.schemas.config import Augment
from lorakiln.schemas.records import Augmentation, Passage
from lorakiln.schemas.sentences import length, sentences

SHORT_SENTENCE_WORDS = 5


class Augmenter:
    def __init__(self, writer: Writer, recipe: Augment) -> None:
        self._writer = writer
        self._recipe = recipe
        self._method = choose_method(writer, recipe)

    def augment(self, passages: Sequence[tuple[str, Passage]]) -> list[tuple[Augmentation, int]]:
        """For each augmentation key and passage: the augmentation, and the tokens generated."""
        drafts = [Draft(key, passage, self._pieces(passage.text)) for key, passage in passages]
        self._method.fill(drafts)
        return [
            (self._finished(draft, rewrites), draft.tokens)
            for draft, rewrites in zip(drafts, self._rewrite(drafts), strict=True)
        ]

    def requests(self, passage: Passage) -> int:
        """How many requests for pairs the passage starts with."""
        return self._method.requests(Draft("", passage, self._pieces(passage.text)))

    def _pieces(self, text: str) -> list[str]:
        pieces: list[str] = []
        for sentence in sentences(text):
            if pieces and length(pieces[-1]) < SHORT_SENTENCE_WORDS:
                pieces[-1] += f" {sentence}"
            else:
                pieces.append(sentence)
        size = self._method.sentences_per_piece
        return [" ".join(pieces[i : i + size]) for i in range(0, len(pieces), size)]

    def _rewrite(self, drafts: list[Draft]) -> Iterator[list[str]]:
        """A piece whose rewrite is unfaithful stays as it was, so a rewrite loses no sentence."""
        prompt, numbers = self._recipe.prompts.rewrite, range(self._recipe.rewrites)
        requests = [
            (draft, draft.request(prompt, piece, 16 + int(2.5 * length(piece)), number))
            for draft in drafts
            for number in numbers
            for piece in draft.pieces
        ]
        replies = iter(write(self._writer, requests))
        for draft in drafts:
            texts = [" ".join(_better(p, next(replies)) for p in draft.pieces) for _ in numbers]
            yield [text for text in dict.fromkeys(texts) if text != " ".join(draft.pieces)]

    def _finished(self, draft: Draft, rewrites: list[str]) -> Augmentation:
        """A probe's answer stays in training under another question, so it costs no fact."""
        pairs = one_answer_each(draft.pairs)
        shuffled = random.Random(draft.key).sample(pairs, len(pairs))
        askings = Counter(pair.answer for pair in pairs)
        spare = {pair.answer: pair for pair in shuffled if askings[pair.answer] > 1}
        probes = list(spare.values())[: self._recipe.probes]
        kept = set([pair for pair in shuffled if pair not in probes][: self._recipe.max_pairs])
        trained = [pair for pair in pairs if pair in kept]
        return Augmentation(draft.passage.title, draft.passage.text, rewrites, trained, probes)


def _better(piece: str, reply: Reply) -> str:
    return reply.text if reply.complete and is_faithful(piece, reply.text) else piece
