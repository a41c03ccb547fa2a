"""The route /v1/chat/completions."""

from collections.abc import Sequence
from typing import Any, ClassVar, Literal

from pydantic import Field

from lorakiln.answering.request import AskRequest
from lorakiln.schemas.asking import Message
from lorakiln.schemas.results import Answer
from lorakiln.server.api.base import (
    AskingBody,
    Json,
    Reply,
    TokenLimit,
    Unread,
    event,
    message_of,
    our_fields,
)
from lorakiln.server.bodies import Body, ListOf

DONE = "data: [DONE]\n\n"


class _Part(Body):
    type: Literal["text"]
    text: str


class _Message(Body):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: str | ListOf[_Part] = ""
    name: str = ""
    tool_calls: Unread = None
    tool_call_id: str = ""
    annotations: Unread = None
    reasoning_content: str = ""
    refusal: str = ""
    """These come with another model's turns, in a chat that has changed its model."""

    def messages(self) -> list[Message]:
        content = self.content
        text = content if isinstance(content, str) else "\n".join(part.text for part in content)
        if self.role == "tool" or (self.tool_calls and not text):
            return []
        return [message_of(self.role, text)]


class ChatBody(AskingBody):
    NEUTRAL: ClassVar = AskingBody.NEUTRAL | {
        "response_format": [{"type": "text"}],
        "modalities": [["text"]],
    }

    messages: ListOf[_Message] = Field(min_length=1)
    max_tokens: TokenLimit | None = None
    max_completion_tokens: TokenLimit | None = None

    def requests(self) -> list[AskRequest]:
        messages = [message for each in self.messages for message in each.messages()]
        if self.messages[-1].role == "tool":  # its result is what the client wants a reply to
            messages.clear()
        return [self._request(messages, "messages", self.max_tokens, self.max_completion_tokens)]

    def reply(self) -> Reply:
        return ChatReply("chatcmpl-", self)


class ChatReply(Reply):
    CHUNK = "chat.completion.chunk"

    def whole(self, answers: Sequence[Answer]) -> Json:
        (answer,) = answers
        message = {"role": "assistant", "content": answer.answer, "refusal": None}
        choices = [self._choice(finish_reason(answer), message=message)]
        body = self._envelope("chat.completion", choices)
        return body | {"usage": usage(answers)} | our_fields(answer)

    def opening(self, answer: Answer | None) -> str:
        """Makes the first chunk, the only one whose extra fields the client's helper keeps."""
        choice = self._choice(delta={"role": "assistant", "content": ""})
        return event(self._envelope(self.CHUNK, [choice]) | (our_fields(answer) if answer else {}))

    def closing(self, answer: Answer) -> str:
        ours, choice = our_fields(answer), self._choice(finish_reason(answer), **self._part(""))
        ending = self.growth(answer.answer) + event(self._envelope(self.CHUNK, [choice]) | ours)
        if self._body.stream_options.include_usage:
            ending += event(self._envelope(self.CHUNK, []) | {"usage": usage([answer])} | ours)
        return ending + DONE

    def _delta(self, text: str) -> str:
        return event(self._envelope(self.CHUNK, [self._choice(**self._part(text))]))

    def _part(self, text: str) -> Json:
        return {"delta": {"content": text} if text else {}}

    def _choice(self, finish_reason: str | None = None, **more: Any) -> Json:
        return {"index": 0, "logprobs": None, "finish_reason": finish_reason} | more

    def _envelope(self, object: str, choices: list[Json]) -> Json:
        head = {"id": self.id, "created": self._created, "model": self._body.model}
        return head | {"object": object, "choices": choices}


def finish_reason(answer: Answer) -> str:
    return "length" if answer.truncated else "stop"


def usage(answers: Sequence[Answer]) -> dict[str, int]:
    read = sum(each.usage.prompt_tokens for each in answers)
    written = sum(each.usage.completion_tokens for each in answers)
    return {"prompt_tokens": read, "completion_tokens": written, "total_tokens": read + written}
