"""Tells greetings and thanks from questions."""

import re
from collections.abc import Sequence

from lorakiln.schemas.asking import Message

_CUES = {
    "bye": r"(?:good ?)?bye(?: bye)?|see you(?: later| soon)?|good night|that(?:'s| is) all"
    r"(?: for now| for today)?|have a (?:good|nice|great) (?:day|one|evening|weekend)",
    "thanks": r"(?:many )?(?:thanks|thank you|thx|cheers)(?: a lot| (?:so|very) much| again"
    r"| anyway)?(?: for (?:that|this|(?:the|your) (?:help|answer|info|information)|helping))?"
    r"|much appreciated|i appreciate (?:it|that)"
    r"|(?:that|this)(?: helps| helped|(?:'s| is| was) (?:very |really )?(?:helpful|great|useful))",
    "hello": r"(?:hi+|hello+|hey+|hiya|howdy|greetings|good (?:morning|afternoon|evening|day))"
    r"(?: there| again| all| everyone| lorakiln| bot)?|morning"
    r"|how are you(?: doing)?(?: today)?|how(?:'s| is) it going|what's up|nice to meet you"
    r"|who are you|what can you do|can you help me|are you there",
    "ok": r"ok(?:ay)?|al+ ?right|great|cool|nice|good|perfect|awesome|excellent|wow|oh|got it"
    r"|i see|understood|interesting|(?:that )?makes sense|sounds good|never ?mind|no(?=,? thank)",
}
"""Of several in one message, the first of these decides the reply."""
_REPLIES = {
    "bye": "Goodbye!",
    "thanks": "You're welcome.",
    "hello": "Hello! Ask me a question, and I'll answer it from the documents that I know.",
    "ok": "Ask me another question whenever you like.",
}
_PHRASE = re.compile(
    r"\W*(?:{})\b".format("|".join(f"(?P<{kind}>{cue})" for kind, cue in _CUES.items())), re.I
)
_BREAK = re.compile(
    r"[,.!:;?]+\s+|\s+[-\u2013\u2014]\s+|\s+(?=(?:wh(?:o|at|en|ere|y|ich)|how)\b)", re.I
)
_LONGEST = 100
"""Only so many characters at the start are looked at."""


def small_talk_reply(text: str) -> str | None:
    """Returns the reply to a message that asks nothing of the documents."""
    phrases = _opening_phrases(text)
    if not phrases or re.search(r"\w", text[phrases[-1].end() :]):
        return None
    kinds = {phrase.lastgroup for phrase in phrases}
    if kinds == {"ok"} and text.rstrip().endswith("?"):  # "Nice?" may be the town
        return None
    return next(reply for kind, reply in _REPLIES.items() if kind in kinds)


def without_greeting(question: str) -> str:
    """Drops a "Hi," or "Thanks!" before a question, where it would join the search."""
    for phrase in reversed(_opening_phrases(question)):
        gap = _BREAK.match(question, phrase.end())
        if gap and question[gap.end() :].strip():
            return question[gap.end() :]
    return question


def without_small_talk(history: Sequence[Message]) -> list[Message]:
    """Drops the user's greetings and thanks, and the replies to them."""
    kept, is_talk = [], False
    for message in history:
        if message.role == "user":
            is_talk = bool(small_talk_reply(message.content))
        if message.role == "system" or not is_talk:
            kept.append(message)
    return kept


def _opening_phrases(text: str) -> list[re.Match[str]]:
    said, found = text[:_LONGEST].replace("\u2019", "'"), list[re.Match[str]]()
    while phrase := _PHRASE.match(said, found[-1].end() if found else 0):
        found.append(phrase)
    return found
