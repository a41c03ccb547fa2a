"""An answer as OpenAI's chat completion, whole or in chunks."""

import json
import time
import uuid
from dataclasses import asdict
from typing import Any

from lorakiln.schemas.results import Answer

DONE = "data: [DONE]\n\n"
_OURS = (
    "sources",
    "abstained",
    "snapshot",
    "mode",
    "supported",
    "confidence",
    "citations",
    "hops",
    "disagreement",
)


class Completion:
    def __init__(self, model: str) -> None:
        self._head = {"id": f"chatcmpl-{uuid.uuid4().hex}", "created": int(time.time())}
        self._head["model"] = model
        self._sent = ""

    def whole(self, answer: Answer) -> dict[str, Any]:
        message = {"role": "assistant", "content": answer.answer, "refusal": None}
        choice = {"index": 0, "message": message, "logprobs": None, "finish_reason": _why(answer)}
        body = {"object": "chat.completion", "choices": [choice], "usage": _usage(answer)}
        return self._head | body | _ours(answer)

    def opening(self, answer: Answer | None) -> str:
        """Makes the first chunk, the only one whose extra fields the client's helper keeps."""
        return self._chunk({"role": "assistant", "content": ""}, **_ours(answer) if answer else {})

    def growth(self, text: str) -> str:
        """Makes a chunk of the text that hasn't been sent yet, if there is any."""
        more, self._sent = text[len(self._sent) :], max(self._sent, text, key=len)
        return self._chunk({"content": more}) if more else ""

    def closing(self, answer: Answer, with_usage: bool) -> str:
        ending = self.growth(answer.answer) + self._chunk({}, _why(answer), **_ours(answer))
        if with_usage:
            ending += self._chunk({}, choices=[], usage=_usage(answer), **_ours(answer))
        return ending + DONE

    def _chunk(self, delta: dict[str, str], finish_reason: str | None = None, **more: Any) -> str:
        choice = {"index": 0, "delta": delta, "logprobs": None, "finish_reason": finish_reason}
        return event(self._head | {"object": "chat.completion.chunk", "choices": [choice]} | more)


def event(fields: dict[str, Any]) -> str:
    return f"data: {json.dumps(fields)}\n\n"


def _why(answer: Answer) -> str:
    return "length" if answer.truncated else "stop"


def _usage(answer: Answer) -> dict[str, int]:
    counts = asdict(answer.usage)
    return counts | {"total_tokens": sum(counts.values())}


def _ours(answer: Answer) -> dict[str, Any]:
    return {name: value for name, value in asdict(answer).items() if name in _OURS}
