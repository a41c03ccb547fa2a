"""How a question is put to the base model: bare, or after texts to read."""

import re
from collections.abc import Sequence

from lorakiln.models.chat import Chat, Sample

QUOTES = re.compile(r'[.,]?["\u201d]')
_LEAD = 'The answer is "'
"""Begins the reply. Told to be brief, small models still write sentences; a quote they close."""


def reading_prompt(chat: Chat, question: str, texts: Sequence[str]) -> list[int]:
    """The answer is what the model writes next, up to one of the QUOTES."""
    return chat.prompt("\n\n".join([*texts, f"Question: {question}"])) + chat.reply(_LEAD)


def reading_pair(chat: Chat, question: str, texts: Sequence[str], answer: str) -> Sample:
    prompt = reading_prompt(chat, question, texts)
    return Sample((*prompt, *chat.text(answer), *chat.text('"')), len(prompt))
