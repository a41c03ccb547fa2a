"""Cuts texts and questions into chunks, and retrieves the neighbours of each.

The first chunk is a passage's title, or a question. It is part of every later chunk's query.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from lorakiln.experiments.retro.model import Chunk
from lorakiln.models.chat import Chat, Sample
from lorakiln.models.prompts import reading_pair, reading_prompt
from lorakiln.schemas.records import Pair, Passage

CHUNK_TOKENS, TEXT_TOKENS = 32, 256

Search = Callable[[str, str], Sequence[str]]
"""Returns the neighbours for a query. It also gets the chunk's continuation."""


class ChunkedSample(NamedTuple):
    sample: Sample
    chunks: list[Chunk]


def of_passage(chat: Chat, passage: Passage, search: Search) -> ChunkedSample:
    """Returns the start of the passage's text as the targets, after its title."""
    head = chat.windows(f"{passage.title}\n", 2 * CHUNK_TOKENS)[0].tokens
    tokens = (*head, *chat.text(passage.text)[:TEXT_TOKENS])
    return _chunked(chat, Sample(tokens, len(head)), passage.title, len(head) - 1, search)


def of_pair(chat: Chat, pair: Pair, search: Search) -> ChunkedSample:
    """Returns the answer as the targets, as far as the question's neighbours reach."""
    whole = reading_pair(chat, pair.question, [], pair.answer)
    first = whole.first_target - closing_tokens(chat)
    sample = Sample(whole.tokens[: first + CHUNK_TOKENS + 1], whole.first_target)
    return _chunked(chat, sample, pair.question, first, search)


def closing_tokens(chat: Chat) -> int:
    """Counts a prompt's tokens after its question, which already see the question's neighbours."""
    one, other = (reading_prompt(chat, question, [])[::-1] for question in ("Who", "2"))
    return next(n for n, token in enumerate(one) if token != other[n])


def chunk_query(chat: Chat, lead: str, tokens: Sequence[int]) -> str:
    """Returns the query of the chunk with which the tokens end."""
    return f"{lead} {chat.decode(tokens[-CHUNK_TOKENS:])}".strip()


def _chunked(chat: Chat, sample: Sample, lead: str, first: int, search: Search) -> ChunkedSample:
    tokens, chunks = sample.tokens, []
    for end in range(first, len(tokens) - 1, CHUNK_TOKENS):
        query = lead if end == first else chunk_query(chat, lead, tokens[:end])
        continuation = chat.decode(tokens[end : end + CHUNK_TOKENS])
        chunks.append(Chunk(end, search(query, continuation) if query.strip() else []))
    return ChunkedSample(sample, chunks)
