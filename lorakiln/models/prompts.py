"""Builds the prompts in which the base model reads texts, or an adapter finds and recites one."""

import re
from collections.abc import Sequence

from lorakiln.models.chat import Chat, Sample
from lorakiln.schemas.asking import Message

QUOTES = re.compile(r'[.,]?["\u201d]')
QUESTION_LABEL = "Question: "
_LEAD = 'The answer is "'
"""Prefills the reply. Told to be brief, small models still ramble, but they do close a quote."""
_LOCATING_LEAD = "#"
"""Prefills a reply that is the label of the segment with the answer, and not the answer."""


def locating_prompt(chat: Chat, question: str) -> list[int]:
    return chat.prompt(question) + chat.reply(_LOCATING_LEAD)


def label_token(chat: Chat, label: str) -> int:
    return chat.text(label)[-1]


def reciting_prompt(chat: Chat, label: str) -> list[int]:
    """Returns the prompt for a segment. The label is last, or adapters mix up their segments."""
    return [*locating_prompt(chat, "Recite"), label_token(chat, label)]


def order_for_prompt(texts: Sequence[str]) -> list[str]:
    """Reorders ranked texts so that the best is last, the second is first, and so on inwards.

    A model takes least from the middle of a prompt.
    """
    return [*texts[1::2], *texts[::2][::-1]]


def reading_prompt(
    chat: Chat, question: str, texts: Sequence[str], history: Sequence[Message] = ()
) -> list[int]:
    """Returns a prompt whose answer is what the model writes next, up to one of the QUOTES."""
    message = "\n\n".join([*texts, QUESTION_LABEL + question])
    return chat.prompt(message, history) + chat.reply(_LEAD)


def reading_pair(chat: Chat, question: str, texts: Sequence[str], answer: str) -> Sample:
    prompt = reading_prompt(chat, question, texts)
    return Sample((*prompt, *chat.text(answer), *chat.text('"')), len(prompt))
