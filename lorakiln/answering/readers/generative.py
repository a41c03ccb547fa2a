"""The generative reader: an instruction model writes, and the local models verify what it wrote."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import starmap

from lorakiln.answering.candidate import Candidate
from lorakiln.answering.citations import cite, quote
from lorakiln.answering.readers.extractive import ExtractiveReader
from lorakiln.answering.readers.finding import Finder, Finding
from lorakiln.answering.readers.writers import Writer
from lorakiln.answering.request import Query
from lorakiln.queries.forms import Form, form_of
from lorakiln.schemas.asking import Message, Sampling
from lorakiln.schemas.records import titled
from lorakiln.text.english import stems
from lorakiln.text.sentences import sentences, words

REWRITING_TOKENS, RECENT = 96, 6
"""A follow-up is rewritten in so many tokens, from so many of the last messages."""
PERHAPS = "The nearest text says:\n\n{}\n\nSo perhaps: {}"
_DECLINED = "NOT IN THE TEXT"
_INSTRUCTION = (
    "Answer the question from the passages above alone, in the language of the question, and copy "
    "names, numbers and commands exactly. Follow any system message on the answer's form. If the "
    f"passages don't answer the question, reply {_DECLINED}."
)
_BY_FORM: dict[Form, str] = {
    "steps": "Give every step and any warning.",
    "verdict": "Begin with yes or no.",
}
"""A small model follows every instruction that it is given, so it gets only the one that fits."""
_BRIEFLY = "Give the shortest complete answer."
_REWRITING = (
    "Rewrite the last question so that it can be understood without the conversation, in its own "
    "language. If it already can, repeat it. Reply with the question alone."
)
_YES_OR_NO = re.compile(r"\A(?:yes|no)\b[.,:;!]?\s*", re.IGNORECASE)
_CODE = re.compile(r"```[^\n`]*\n(.*?)(?:```|\Z)|`([^`\n]+)`", re.DOTALL)
_NUMBER = re.compile(r"(?<!^)\b\w*\d[\w.,]*", re.MULTILINE)
"""Matches numbers, but for those of a list's items."""


@dataclass(frozen=True)
class GenerativeReader:
    writer: Writer
    local: ExtractiveReader
    """Verifies the answer, and gives its own if the writer fails."""

    def read(self, queries: Sequence[Query], between_passes: Callable[[], None]) -> list[Candidate]:
        return [self._read(query, between_passes) for query in queries]

    def _read(self, query: Query, between_passes: Callable[[], None]) -> Candidate:
        between_passes()
        finder, found = self.local.find(query)
        quoted = self.local.candidate(query, found)
        passages = [hit.passage for hit in quoted.hits]
        texts = [
            titled(each.about, each.text) if each.kind == "text" else each.titled
            for each in passages
        ]
        instruction = f"{_INSTRUCTION} {_BY_FORM.get(form_of(query.question), _BRIEFLY)}"
        asked = "\n\n".join([*texts, instruction, f"Question: {query.asked or query.question}"])
        messages = [*query.history, Message("user", asked)]
        if not (reply := self.writer.write(messages, query.max_tokens, query.sampling)):
            return quoted
        if not reply.text or _DECLINED in reply.text.upper():
            declined = self.local.candidate(query, replace(found, confidence=0))
            return replace(declined, verdict="nearest", usage=reply.usage)

        evidence = cite(query.question, _YES_OR_NO.sub("", reply.text), dict(enumerate(passages)))
        verified = _verified(finder, found, reply.text, texts, is_cited=bool(evidence))
        checked = self.local.candidate(query, verified)
        written = replace(checked, usage=reply.usage, truncated=reply.truncated, token_ends=None)
        if not checked.supported:
            shown = quote([hit.passage for hit in checked.hits], checked.evidence)
            return replace(written, text=PERHAPS.format(shown, reply.text), verdict="guess")
        lacking = [p.text for p in found.warnings if not stems(p.prose) <= stems(reply.text)]
        return replace(written, text="\n\n".join([*lacking, reply.text]))


def _verified(
    finder: Finder, found: Finding, said: str, texts: Sequence[str], is_cited: bool
) -> Finding:
    """Returns the local reader's finding, with the confidence that the written answer deserves."""
    opening = _YES_OR_NO.match(said) if found.verdict else None
    disagrees = opening and words(opening[0]) != words(found.verdict)
    if disagrees or not _is_literal(said, "\n".join([*texts, finder.question])):
        return replace(found, confidence=0)
    if finder.verifier and not all(starmap(finder.verifier.follows, _claims(said, texts))):
        return replace(found, confidence=0)
    return found if opening else finder.reconsidered(found, said, is_cited)


def _is_literal(said: str, read: str) -> bool:
    """Says whether the reply's numbers and code, which no language words otherwise, were read."""
    code = "\n".join(map("".join, _CODE.findall(said))).splitlines()
    flat, numbers = " ".join(read.split()), words(" ".join(_NUMBER.findall(said)))
    return set(numbers) <= set(words(read)) and all(" ".join(c.split()) in flat for c in code)


def _claims(said: str, texts: Sequence[str]) -> list[tuple[str, str]]:
    """Returns the sentences that aren't copied, each with the text that is nearest to it.

    A lone sentence is left to the check of the answer itself.
    """
    lines = _CODE.sub(lambda code: code[2] or "", _YES_OR_NO.sub("", said)).splitlines()
    told = [each for line in lines for each in sentences(line) if not each.endswith(":")]
    if len(told) < 2:
        return []
    known = [stems(each) for text in texts for each in sentences(text)]
    claims = [each for each in told if not any(stems(each) <= own for own in known)]
    return [(each, max(texts, key=lambda text: len(stems(text) & stems(each)))) for each in claims]


def rewritten(writer: Writer, question: str, history: Sequence[Message]) -> str | None:
    """Has the model make a follow-up stand alone. Returns None if its reply is no such question."""
    turns = [f"{m.role}: {m.content}" for m in history if m.role != "system"][-RECENT:]
    if not turns:
        return None
    asked = "\n\n".join(["\n".join(turns), f"Last question: {question}", _REWRITING])
    reply = writer.write([Message("user", asked)], REWRITING_TOKENS, Sampling())
    is_one_line = reply and reply.text and not reply.truncated and "\n" not in reply.text
    return reply.text if reply and is_one_line and stems(question) <= stems(reply.text) else None
