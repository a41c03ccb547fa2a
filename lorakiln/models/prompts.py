"""How a question is put to the base model: bare, or after texts to read."""

import re
from collections.abc import Sequence

from lorakiln.models.chat import Chat, Sample
from lorakiln.schemas.asking import Message

QUOTES = re.compile(r'[.,]?["\u201d]')
_LEAD = 'The answer is "'
"""Begins the reply. Told to be brief, small models still write sentences; a quote they close."""


def at_the_ends(texts: Sequence[str]) -> list[str]:
    """From the best first: the best next to the question, the second at the start, and so on
    inwards, since a model takes least from the middle of a prompt.
    """
    return [*texts[1::2], *texts[::2][::-1]]


def reading_prompt(
    chat: Chat, question: str, texts: Sequence[str], history: Sequence[Message] = ()
) -> list[int]:
    """The answer is what the model writes next, up to one of the QUOTES."""
    message = "\n\n".join([*texts, f"Question: {question}"])
    return chat.prompt(message, history) + chat.reply(_LEAD)


def reading_pair(chat: Chat, question: str, texts: Sequence[str], answer: str) -> Sample:
    prompt = reading_prompt(chat, question, texts)
    return Sample((*prompt, *chat.text(answer), *chat.text('"')), len(prompt))
