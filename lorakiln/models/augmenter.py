"""Has a model write rewrites of passages, and question-answer pairs about them."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from lorakiln.models.support import is_faithful, one_answer_each, supports
from lorakiln.models.writer import Reply, Request, Writer
from lorakiln.schemas.config import Augment
from lorakiln.schemas.keys import seed
from lorakiln.schemas.records import Augmentation, Pair, Passage, titled
from lorakiln.schemas.sentences import length, sentences

QUESTION_TOKENS = 40
ANSWER_TOKENS = 24
PAIRS_PER_REPLY = 12
LIST_SENTENCES = 8
"""A long document is listed in pieces of this many sentences, so that it fits any context."""
SHORT_SENTENCE_WORDS = 5

_PAIR = re.compile(
    r"\bQ(?:uestion)? ?\d*\**:\**[ \t]*(.+?)\s+[-*\d. ]*A(?:nswer)? ?\d*\**:\**[ \t]*(.+)"
)
_TITLE_LINE = re.compile(r"^[^{\n]*\{title\}[^{\n]*\n", re.MULTILINE)


@dataclass
class _Draft:
    key: str
    passage: Passage
    pieces: list[str]
    """The stretches of the passage that the model is shown, one at a time."""
    pairs: list[Pair] = field(default_factory=list)
    tokens: int = 0


class Augmenter:
    def __init__(self, writer: Writer, recipe: Augment) -> None:
        self._writer = writer
        self._recipe = recipe
        automatic = recipe.method == "auto" and writer.follows_instructions
        self._lists = automatic or recipe.method == "list"

    def augment(self, passages: Sequence[tuple[str, Passage]]) -> list[tuple[Augmentation, int]]:
        """For each augmentation key and passage: the augmentation, and the tokens generated."""
        drafts = [_Draft(key, passage, self._pieces(passage.text)) for key, passage in passages]
        if self._lists:
            self._list_pairs(drafts)
        else:
            self._ask_and_answer(drafts)
        return [
            (
                Augmentation(d.passage.title, d.passage.text, texts, one_answer_each(d.pairs)),
                d.tokens,
            )
            for d, texts in zip(drafts, self._rewrite(drafts), strict=True)
        ]

    def requests(self, passage: Passage) -> int:
        """How many requests for pairs the passage starts with."""
        pieces = self._pieces(passage.text)
        if self._lists:
            return sum(len(list(self._counts(piece))) for piece in pieces)
        return len(pieces) * self._recipe.questions

    def _pieces(self, text: str) -> list[str]:
        pieces: list[str] = []
        for sentence in sentences(text):
            if pieces and length(pieces[-1]) < SHORT_SENTENCE_WORDS:
                pieces[-1] += f" {sentence}"
            else:
                pieces.append(sentence)
        size = LIST_SENTENCES if self._lists else 1
        return [" ".join(pieces[i : i + size]) for i in range(0, len(pieces), size)]

    def _ask_and_answer(self, drafts: list[_Draft]) -> None:
        prompts = self._recipe.prompts
        slots = [(d, p, n) for d in drafts for p in d.pieces for n in range(self._recipe.questions)]
        questions = self._write(
            [(d, _request(prompts.question, d, p, QUESTION_TOKENS, n)) for d, p, n in slots]
        )
        distinct = {
            (draft.key, piece, question): (draft, piece, question)
            for (draft, piece, _), reply in zip(slots, questions, strict=True)
            if reply.complete and (question := _first_line(reply))
        }.values()
        answers = self._write(
            [(d, _request(prompts.answer, d, p, ANSWER_TOKENS, question=q)) for d, p, q in distinct]
        )
        for (draft, piece, question), reply in zip(distinct, answers, strict=True):
            if reply.complete:
                _keep_if_supported(draft, piece, question, _first_line(reply))

    def _list_pairs(self, drafts: list[_Draft]) -> None:
        prompt, max_tokens = self._recipe.prompts.pairs, QUESTION_TOKENS + ANSWER_TOKENS
        slots = [(d, p, n, c) for d in drafts for p in d.pieces for n, c in self._counts(p)]
        replies = self._write(
            [(d, _request(prompt, d, p, c * max_tokens, n, count=c)) for d, p, n, c in slots]
        )
        for (draft, piece, _, _), reply in zip(slots, replies, strict=True):
            whole_lines = reply.text if reply.complete else reply.text.rpartition("\n")[0]
            for question, answer in _PAIR.findall(whole_lines):
                _keep_if_supported(draft, piece, question, answer)

    def _counts(self, piece: str) -> Iterator[tuple[int, int]]:
        """Numbers the requests for a piece, and says how many pairs each asks for."""
        wanted = self._recipe.questions * len(sentences(piece))
        for number, done in enumerate(range(0, wanted, PAIRS_PER_REPLY)):
            yield number, min(PAIRS_PER_REPLY, wanted - done)

    def _rewrite(self, drafts: list[_Draft]) -> Iterator[list[str]]:
        """A piece whose rewrite is unfaithful stays as it was, so a rewrite loses no sentence."""
        prompt, numbers = self._recipe.prompts.rewrite, range(self._recipe.rewrites)
        requests = [
            (draft, _request(prompt, draft, piece, 16 + int(2.5 * length(piece)), number))
            for draft in drafts
            for number in numbers
            for piece in draft.pieces
        ]
        replies = iter(self._write(requests))
        for draft in drafts:
            texts = [" ".join(_better(p, next(replies)) for p in draft.pieces) for _ in numbers]
            yield [text for text in dict.fromkeys(texts) if text != " ".join(draft.pieces)]

    def _write(self, requests: list[tuple[_Draft, Request]]) -> list[Reply]:
        replies = self._writer.write([request for _, request in requests])
        for (draft, _), reply in zip(requests, replies, strict=True):
            draft.tokens += reply.tokens
        return replies


def _request(
    template: str, draft: _Draft, piece: str, limit: int, number: int | None = None, **more: object
) -> Request:
    """The `number`th sample of the prompt, or without a number its likeliest reply."""
    if not draft.passage.title:
        template = _TITLE_LINE.sub("", template)
    prompt = template.format(title=draft.passage.title, text=piece, **more)
    return Request(prompt, limit, None if number is None else seed(draft.key, prompt, number))


def _keep_if_supported(draft: _Draft, piece: str, question: str, answer: str) -> None:
    pair = Pair(question.strip("* "), answer.strip().strip('*"').rstrip("."))
    if supports(titled(draft.passage.title, piece), pair):
        draft.pairs.append(pair)


def _better(piece: str, reply: Reply) -> str:
    return reply.text if reply.complete and is_faithful(piece, reply.text) else piece


def _first_line(reply: Reply) -> str:
    return reply.text.partition("\n")[0].strip()
