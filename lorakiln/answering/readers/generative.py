"""The generative reader: an instruction model writes, and the local models verify what it wrote."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from lorakiln.answering.candidate import Candidate
from lorakiln.answering.citations import cite, quote
from lorakiln.answering.readers.extractive import ExtractiveReader
from lorakiln.answering.readers.finding import Finder, Finding
from lorakiln.answering.readers.writers import Writer
from lorakiln.answering.request import Query
from lorakiln.schemas.asking import Message, Sampling
from lorakiln.schemas.records import titled
from lorakiln.text.english import stems
from lorakiln.text.sentences import words

REWRITING_TOKENS, RECENT = 96, 6
"""A follow-up is rewritten in so many tokens, from so many of the last messages."""
PERHAPS = "The nearest text says:\n\n{}\n\nSo perhaps: {}"
_DECLINED = "NOT IN THE TEXT"
_INSTRUCTION = (
    "Answer the question from the passages above alone, in the language of the question. For a "
    "fact give a few words, and for a how-to every step and any warning, copied exactly. Begin "
    "with yes or no where that is asked. Follow any system message on the answer's form. If the "
    f"passages don't answer the question, reply {_DECLINED}."
)
_REWRITING = (
    "Rewrite the last question so that it can be understood without the conversation, in its own "
    "language. If it already can, repeat it. Reply with the question alone."
)
_YES_OR_NO = re.compile(r"\A(?:yes|no)\b[.,:;!]?\s*", re.IGNORECASE)
_LITERAL = re.compile(r"`[^`\n]+`|(?<!^)\b\w*\d[\w.,]*", re.MULTILINE)
"""Matches what no language words otherwise: code, and numbers but for those of a list's items."""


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
        asked = "\n\n".join([*texts, _INSTRUCTION, f"Question: {query.asked or query.question}"])
        messages = [*query.history, Message("user", asked)]
        if not (reply := self.writer.write(messages, query.max_tokens, query.sampling)):
            return quoted
        if not reply.text or _DECLINED in reply.text.upper():
            declined = self.local.candidate(query, replace(found, confidence=0))
            return replace(declined, verdict="nearest", usage=reply.usage)

        evidence = cite(query.question, _YES_OR_NO.sub("", reply.text), dict(enumerate(passages)))
        verified = _verified(finder, found, reply.text, "\n".join(texts), is_cited=bool(evidence))
        checked = self.local.candidate(query, verified)
        written = replace(checked, usage=reply.usage, truncated=reply.truncated, token_ends=None)
        if not checked.supported:
            shown = quote([hit.passage for hit in checked.hits], checked.evidence)
            return replace(written, text=PERHAPS.format(shown, reply.text), verdict="guess")
        lacking = [p.text for p in found.warnings if not stems(p.prose) <= stems(reply.text)]
        return replace(written, text="\n\n".join([*lacking, reply.text]))


def _verified(finder: Finder, found: Finding, said: str, read: str, is_cited: bool) -> Finding:
    """Returns the local reader's finding, with the confidence that the written answer deserves.

    An answer in other words than the text's needs the second reader, and the text's own literals.
    """
    is_literal = set(words(" ".join(_LITERAL.findall(said)))) <= {
        *words(f"{read} {finder.question}")
    }
    if opening := _YES_OR_NO.match(said) if found.verdict else None:
        agrees = words(opening[0]) == words(found.verdict)
        return found if agrees and is_literal else replace(found, confidence=0)
    return (
        finder.reconsidered(found, said, is_cited) if is_literal else replace(found, confidence=0)
    )


def rewritten(writer: Writer, question: str, history: Sequence[Message]) -> str | None:
    """Has the model make a follow-up stand alone. Returns None if its reply is no such question."""
    turns = [f"{m.role}: {m.content}" for m in history if m.role != "system"][-RECENT:]
    if not turns:
        return None
    asked = "\n\n".join(["\n".join(turns), f"Last question: {question}", _REWRITING])
    reply = writer.write([Message("user", asked)], REWRITING_TOKENS, Sampling())
    is_one_line = reply and reply.text and not reply.truncated and "\n" not in reply.text
    return reply.text if reply and is_one_line and stems(question) <= stems(reply.text) else None
