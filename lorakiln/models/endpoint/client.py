"""Asks an endpoint for a chat completion, in the fields that it takes and with room to think."""

import asyncio
import os
import threading
from collections.abc import Coroutine, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import replace
from functools import cache
from typing import Any, TypeVar

import openai

from lorakiln.models.endpoint.dialect import Dialect, wants_fewer_tokens, wants_more_tokens
from lorakiln.models.endpoint.errors import ReplyError, cause
from lorakiln.models.endpoint.replies import EndpointReply, read_reply
from lorakiln.models.endpoint.transport import Transport
from lorakiln.schemas.asking import Message
from lorakiln.schemas.errors import ConfigError
from lorakiln.schemas.results import Usage

Result = TypeVar("Result")

THINKING_TOKENS = (4096, 12288, 30720)
"""A request that runs out of tokens as the model thinks is sent again with the next of these."""
_STARTING = threading.Lock()


@cache
def _loop() -> asyncio.AbstractEventLoop:
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="endpoints", daemon=True).start()
    return loop


os.register_at_fork(after_in_child=_loop.cache_clear)  # a child has the loop without its thread


def start(work: Coroutine[Any, Any, Result]) -> Future[Result]:
    """Runs requests on the process's loop for them, where one can be dropped at any moment."""
    with _STARTING:
        return asyncio.run_coroutine_threadsafe(work, _loop())


class Endpoint:
    def __init__(
        self,
        url: str,
        model: str,
        setting: str,
        timeout: float,
        retries: int,
        extra_body: Mapping[str, Any] | None = None,
    ) -> None:
        """Takes in `setting` the name under which errors mention the model's setting."""
        self.transport = Transport(url, model, setting, timeout, retries)
        self._dialect = Dialect(self.transport.where, extra_body or {})
        self._room = 0
        """The tokens that each request starts with for thinking, on top of its answer's."""
        self._thinks: bool | None = None

    def complete(
        self, messages: Sequence[Message], max_tokens: int, **sampling: Any
    ) -> EndpointReply:
        """Returns the reply. A fault of this request alone raises APIError or ValueError."""
        return start(self.answer(messages, max_tokens, sampling)).result()

    async def answer(
        self,
        messages: Sequence[Message],
        max_tokens: int,
        sampling: Mapping[str, Any],
        retry: bool = True,
        distrust_cut: bool = False,
    ) -> EndpointReply:
        """Returns the reply, for which it raises the token limit while thinking uses it up.

        Where the chat template opens the `<think>` block, thinking that is cut short looks like an
        answer. With `distrust_cut`, a reply that may be such is asked for again, with more room.
        """
        spent, doubted = 0, False
        room: int | None = self._room
        while room is not None:
            reply = await self.send(messages, max_tokens + room, sampling, retry)
            if self._may_be_thinking(reply, room) and distrust_cut:
                reply, doubted = replace(reply, text=""), True
            spent += reply.usage.completion_tokens
            if not reply.is_starved:
                was_only_long = doubted and not reply.thought
                if reply.text and not (reply.truncated or was_only_long):
                    self._room = max(self._room, room)
                break
            if not self._dialect.sends(max_tokens + room):
                break
            room = next((each for each in THINKING_TOKENS if room < each >= self._room), None)
        if reply.is_starved and not reply.text:
            raise ReplyError(
                f"the model at {self.transport.where} used its tokens on thinking, and gave no "
                "answer; lower its reasoning effort, or give it a longer context"
            )
        return replace(reply, usage=Usage(reply.usage.prompt_tokens, spent))

    def _may_be_thinking(self, reply: EndpointReply, room: int) -> bool:
        """Says whether the reply may be the start of a block that the chat template opened.

        Such a model closes that block in every whole reply, so one without it clears the model.
        So does a reply that had room to think, and shows no sign of it.
        """
        if reply.thought or (self._thinks is None and reply.text and (room or not reply.truncated)):
            self._thinks = reply.thought
        is_cut_answer = bool(reply.text) and reply.truncated and not reply.thought
        return is_cut_answer and self._thinks is not False

    async def send(
        self,
        messages: Sequence[Message],
        max_tokens: int,
        sampling: Mapping[str, Any],
        retry: bool = True,
    ) -> EndpointReply:
        """Returns the reply as it comes, once the request has no field that the server refuses."""
        transport, dialect = self.transport, self._dialect
        turns = [{"role": each.role, "content": each.content} for each in messages]
        limit: int | None = max_tokens
        while True:
            fields = dialect.fields(limit, sampling)
            try:
                body = await transport.post(fields | {"messages": turns}, retry)
                break
            except openai.APIStatusError as error:
                said = cause(error.body)
                if wants_more_tokens(said):
                    return EndpointReply("", Usage(), truncated=True, thought=True)
                if wants_fewer_tokens(said):
                    if not (limit and dialect.sends(limit)):
                        raise
                    limit = None
                elif not dialect.learn(said, fields):
                    if name := dialect.refused_extra(said):
                        raise ConfigError(
                            f"{transport.where} refuses `{name}` "
                            f"({transport.quoted(error.body)}); change augment.extra_body"
                        ) from None
                    raise
        if limit is None:  # it wasn't the prompt that was too long
            dialect.too_large = min(dialect.too_large, max_tokens)
        prompt = "\n".join(each.content for each in messages)
        return read_reply(body, prompt, transport.where)
