"""What a question that leans on earlier turns is about."""

from collections.abc import Sequence

from lorakiln.schemas.asking import Message
from lorakiln.schemas.english import POINTERS, content_words
from lorakiln.schemas.sentences import words

_TURNS = 8


def background(question: str, history: Sequence[Message]) -> str:
    """Returns the turns since the last standalone question, or nothing if this is one."""
    said: list[str] = []
    leans = _leans(question)
    for message in [message for message in history if message.role != "system"][: -_TURNS - 1 : -1]:
        if not leans:
            break
        said.insert(0, message.content.strip()[:300])
        leans = message.role == "assistant" or _leans(message.content)
    return " ".join(said).strip()


def _leans(question: str) -> bool:
    said = words(question)
    goes_on = said[:1] == ["and"] or said[1:2] == ["about"]
    # "What is Mars?" is short too, but names its subject.
    names = any(word[0].isupper() for word in question.split()[1:])
    is_bare = "?" in question and len(content_words(question)) < 2 and not names
    return goes_on or is_bare or not POINTERS.isdisjoint(said)
