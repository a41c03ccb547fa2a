"""The route /v1/completions. A prompt is a question, and not a text to go on with."""

import re
from collections.abc import Sequence
from typing import Annotated, ClassVar, cast

from pydantic import Field

from lorakiln.answering.request import AskRequest
from lorakiln.schemas.asking import Message, Role
from lorakiln.schemas.results import Answer
from lorakiln.server import limits
from lorakiln.server.api.base import AskingBody, Json, Reply, TokenLimit, our_fields
from lorakiln.server.api.chat import ChatReply, finish_reason, usage
from lorakiln.server.bodies import ListOf
from lorakiln.server.errors import ApiError

_SPEAKER = re.compile(r"^(system|user|assistant|human|ai):", re.IGNORECASE | re.MULTILINE)
_ROLES = {"human": "user", "ai": "assistant"}


class CompletionBody(AskingBody):
    NEUTRAL: ClassVar = AskingBody.NEUTRAL | {"best_of": [1], "echo": [False], "suffix": [""]}

    prompt: str | Annotated[ListOf[str], Field(min_length=1, max_length=limits.PROMPTS)]
    max_tokens: TokenLimit | None = None

    def requests(self) -> list[AskRequest]:
        prompts = [self.prompt] if isinstance(self.prompt, str) else self.prompt
        if self.stream and len(prompts) > 1:
            raise ApiError(400, "invalid_value", "a stream takes one prompt", "prompt")
        if prompts[1:] and (size := sum(map(len, prompts))) > limits.PROMPT_CHARACTERS:
            most = f"a batch may have {limits.PROMPT_CHARACTERS}, so send fewer at a time"
            raise ApiError(
                400, "invalid_value", f"the prompts have {size} characters; {most}", "prompt"
            )
        return [self._request(_messages(each), "prompt", self.max_tokens) for each in prompts]

    def reply(self) -> Reply:
        return _CompletionReply("cmpl-", self)


def _messages(prompt: str) -> list[Message]:
    """Reads a chat that LlamaIndex or LangChain has written out as lines of `user: ...`."""
    before, *rest = _SPEAKER.split(prompt)
    turns = [
        Message(cast(Role, _ROLES.get(speaker.lower(), speaker.lower())), text.strip())
        for speaker, text in zip(rest[::2], rest[1::2], strict=True)
        if text.strip()
    ]
    is_chat = not before.strip() and turns and turns[-1].role == "user"
    return turns if is_chat else [Message("user", prompt)]


class _CompletionReply(ChatReply):
    CHUNK = "text_completion"

    def whole(self, answers: Sequence[Answer]) -> Json:
        choices = [
            self._choice(finish_reason(each), index=n, text=each.answer)
            for n, each in enumerate(answers)
        ]
        body = self._envelope(self.CHUNK, choices) | {"usage": usage(answers)}
        for place, answer in zip(choices if answers[1:] else [body], answers, strict=True):
            place |= our_fields(answer)
        return body

    def opening(self, answer: Answer | None) -> str:
        return ""

    def _part(self, text: str) -> Json:
        return {"text": text}
