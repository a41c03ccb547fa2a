"""Reads and answers /v1/responses. Nothing is stored, so each request brings its earlier turns."""

from collections.abc import Sequence
from itertools import count
from typing import Any, ClassVar, Literal

from lorakiln.answering.request import AskRequest
from lorakiln.schemas.asking import Message
from lorakiln.schemas.results import Answer
from lorakiln.server.api import base
from lorakiln.server.api.base import AskingBody, Json, event, message_of, our_fields
from lorakiln.server.bodies import ListOf, OpenBody
from lorakiln.server.errors import ApiError


class _ContentPart(base.TextPart):
    type: Literal["input_text", "output_text", "text"]  # type: ignore[assignment]


class _Item(OpenBody):
    type: Literal["message"] = "message"
    role: base.Speaker
    content: str | ListOf[_ContentPart]


class _Text(OpenBody):
    NEUTRAL: ClassVar = {"format": [{"type": "text"}]}


class ResponseBody(AskingBody):
    NEUTRAL: ClassVar = AskingBody.NEUTRAL | {
        "background": [False],
        "previous_response_id": [],
        "conversation": [],
        "prompt": [],
    }

    input: str | ListOf[_Item]
    instructions: str = ""
    max_output_tokens: base.TokenLimit | None = None
    text: _Text = _Text()
    metadata: Json | None = None

    def requests(self) -> list[AskRequest]:
        messages = [Message("system", self.instructions)] if self.instructions else []
        if isinstance(self.input, str):
            messages.append(Message("user", self.input))
        else:
            messages += [message_of(each.role, each.content) for each in self.input]
        return [self._request(messages, "input", self.max_output_tokens)]


class ResponseReply(base.Reply):
    ID_PREFIX = "resp_"

    def __init__(self, body: AskingBody, id: str) -> None:
        super().__init__(body, id)
        self._numbers = count()
        item_id = self.id.replace(self.ID_PREFIX, "msg_")
        self._place = {"item_id": item_id, "output_index": 0, "content_index": 0}
        echoed = {"model", "instructions", "max_output_tokens", "temperature", "top_p", "metadata"}
        self._head: Json = body.model_dump(include=echoed) | {
            "id": self.id,
            "object": "response",
            "created_at": self._created,
            "status": "in_progress",
            "error": None,
            "incomplete_details": None,
            "output": [],
            "parallel_tool_calls": False,
            "tool_choice": "none",
            "tools": [],
            "store": False,
            "truncation": "auto",
        }

    def whole(self, answers: Sequence[Answer]) -> Json:
        (answer,) = answers
        status = "incomplete" if answer.truncated else "completed"
        read, written = answer.usage.prompt_tokens, answer.usage.completion_tokens
        usage = {
            "input_tokens": read,
            "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
            "output_tokens": written,
            "output_tokens_details": {"reasoning_tokens": 0},
            "total_tokens": read + written,
        }
        ending = {
            "status": status,
            "incomplete_details": {"reason": "max_output_tokens"} if answer.truncated else None,
            "output": [self._item(status, [_part(answer.answer, answer)])],
            "usage": usage,
        }
        return self._head | ending | our_fields(answer)

    def opening(self, answer: Answer | None) -> str:
        item = self._item("in_progress", [])
        return (
            self._event("response.created", response=self._head)
            + self._event("response.in_progress", response=self._head)
            + self._event("response.output_item.added", output_index=0, item=item)
            + self._event("response.content_part.added", **self._place, part=_part(""))
        )

    def closing(self, answer: Answer) -> str:
        (item,) = (response := self.whole([answer]))["output"]
        text = self._place | {"text": answer.answer, "logprobs": []}
        return (
            self.growth(answer.answer)
            + self._event("response.output_text.done", **text)
            + self._event("response.content_part.done", **self._place, part=item["content"][0])
            + self._event("response.output_item.done", output_index=0, item=item)
            + self._event(f"response.{response['status']}", response=response)
        )

    def failure(self, error: ApiError) -> str:
        """Makes an error event, both flat as the API defines it and nested as clients read it."""
        body = error.body()
        flat = {name: body["error"][name] for name in ("code", "message", "param")}
        return self._event("error", **flat, **body)

    def _delta(self, text: str) -> str:
        return self._event("response.output_text.delta", **self._place, delta=text, logprobs=[])

    def _item(self, status: str, content: list[Json]) -> Json:
        item = {"id": self._place["item_id"], "type": "message", "role": "assistant"}
        return item | {"status": status, "content": content}

    def _event(self, type: str, **fields: Any) -> str:
        numbered = {"type": type, "sequence_number": next(self._numbers)}
        return f"event: {type}\n{event(numbered | fields)}"


def _part(text: str, answer: Answer | None = None) -> Json:
    cited = dict.fromkeys(each.document for each in answer.citations) if answer else {}
    annotations = [
        {"type": "file_citation", "file_id": id, "filename": id, "index": len(text)} for id in cited
    ]
    return {"type": "output_text", "text": text, "annotations": annotations, "logprobs": []}
