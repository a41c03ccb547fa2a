"""Reads and answers /v1/chat/completions, and /v1/completions, whose prompt is a question."""

import re
from collections.abc import Sequence
from typing import Annotated, Any, ClassVar, Literal, cast

from pydantic import Field

from lorakiln.answering.request import AskRequest
from lorakiln.schemas.asking import Message, Role
from lorakiln.schemas.results import Answer
from lorakiln.server import limits
from lorakiln.server.api import base
from lorakiln.server.api.base import AskingBody, Json, event, message_of, our_fields
from lorakiln.server.bodies import ListOf, OpenBody
from lorakiln.server.errors import ApiError

_SPEAKER = re.compile(r"^(system|user|assistant|human|ai):", re.IGNORECASE | re.MULTILINE)
_ROLES = {"human": "user", "ai": "assistant"}


class _Message(OpenBody):
    NEUTRAL: ClassVar = {"images": [[]]}

    role: Literal[base.Speaker, "tool"]
    content: str | ListOf[base.TextPart] = ""
    tool_calls: ListOf[Json] | None = None
    """These come with another model's turns, in a chat that has changed its model."""

    def message(self) -> Message | None:
        """Returns the message, or None for a tool's result and for a call that has no text."""
        if self.role == "tool":
            return None
        message = message_of(self.role, self.content)
        return message if message.content or not self.tool_calls else None


class ChatBody(AskingBody):
    NEUTRAL: ClassVar = AskingBody.NEUTRAL | {
        "response_format": [{"type": "text"}],
        "modalities": [["text"]],
        "audio": [],
        "web_search_options": [],
    }

    messages: ListOf[_Message] = Field(min_length=1)
    max_tokens: base.TokenLimit | None = None
    max_completion_tokens: base.TokenLimit | None = None

    def requests(self) -> list[AskRequest]:
        messages = [message for each in self.messages if (message := each.message())]
        if self.messages[-1].role == "tool":  # its result is what the client wants a reply to
            messages.clear()
        return [self._request(messages, "messages", self.max_tokens, self.max_completion_tokens)]


class CompletionBody(AskingBody):
    NEUTRAL: ClassVar = AskingBody.NEUTRAL | {"best_of": [1], "echo": [False], "suffix": [""]}

    prompt: str | Annotated[ListOf[str], Field(min_length=1, max_length=limits.PROMPTS)]
    max_tokens: base.TokenLimit | None = None

    def requests(self) -> list[AskRequest]:
        prompts = [self.prompt] if isinstance(self.prompt, str) else self.prompt
        if self.stream and len(prompts) > 1:
            raise ApiError(400, "invalid_value", "a stream takes one prompt", "prompt")
        if len(prompts) > 1 and (size := sum(map(len, prompts))) > limits.PROMPT_CHARACTERS:
            most = f"a batch may have {limits.PROMPT_CHARACTERS}, so send fewer at a time"
            raise ApiError(
                400, "invalid_value", f"the prompts have {size} characters; {most}", "prompt"
            )
        return [self._request(_messages(each), "prompt", self.max_tokens) for each in prompts]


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


class CompletionReply(base.Reply):
    ID_PREFIX = "cmpl-"
    WHOLE = CHUNK = "text_completion"

    def whole(self, answers: Sequence[Answer]) -> Json:
        """Returns the reply. Our own fields are at its top, or in each choice of a batch."""
        choices = [
            _choice(self._content(each.answer), each) | {"index": n}
            for n, each in enumerate(answers)
        ]
        body = self._envelope(self.WHOLE, choices) | _usage(answers)
        for place, answer in zip(choices if len(answers) > 1 else [body], answers, strict=True):
            place |= our_fields(answer)
        return body

    def opening(self, answer: Answer | None) -> str:
        return ""

    def closing(self, answer: Answer) -> str:
        ours = our_fields(answer)
        ending = self.growth(answer.answer) + self._chunk([_choice(self._part(""), answer)], **ours)
        if self._body.stream_options.include_usage:
            ending += self._chunk([], **_usage([answer]), **ours)
        return f"{ending}data: [DONE]\n\n"

    def _delta(self, text: str) -> str:
        return self._chunk([_choice(self._part(text))])

    def _content(self, text: str) -> Json:
        return {"text": text}

    _part = _content

    def _chunk(self, choices: list[Json], **more: Any) -> str:
        return event(self._envelope(self.CHUNK, choices) | more)

    def _envelope(self, object: str, choices: list[Json]) -> Json:
        head = {"id": self.id, "created": self._created, "model": self._body.model}
        return head | {"object": object, "choices": choices}


class ChatReply(CompletionReply):
    ID_PREFIX = "chatcmpl-"
    WHOLE, CHUNK = "chat.completion", "chat.completion.chunk"

    def opening(self, answer: Answer | None) -> str:
        """Makes the first chunk, the only one whose extra fields the client's helper keeps."""
        choice = _choice({"delta": {"role": "assistant", "content": ""}})
        return self._chunk([choice], **(our_fields(answer) if answer else {}))

    def _content(self, text: str) -> Json:
        return {"message": {"role": "assistant", "content": text, "refusal": None}}

    def _part(self, text: str) -> Json:
        return {"delta": {"content": text} if text else {}}


def _choice(content: Json, finished: Answer | None = None) -> Json:
    reason = finished and ("length" if finished.truncated else "stop")
    return {"index": 0, "logprobs": None, "finish_reason": reason} | content


def _usage(answers: Sequence[Answer]) -> Json:
    read = sum(each.usage.prompt_tokens for each in answers)
    written = sum(each.usage.completion_tokens for each in answers)
    counts = {"prompt_tokens": read, "completion_tokens": written, "total_tokens": read + written}
    return {"usage": counts}
