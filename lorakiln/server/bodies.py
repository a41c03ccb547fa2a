"""Reads what clients send. What would change an answer is honoured or refused, never ignored."""

import asyncio
import json
import re
from collections.abc import Container
from typing import Annotated, Any, ClassVar, TypeVar

from fastapi import Request
from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator
from starlette.middleware.body_limit import RequestBodyLimitMiddleware
from starlette.requests import ClientDisconnect
from starlette.types import Message, Receive, Scope, Send

from lorakiln.answering.request import AskRequest
from lorakiln.retrieval.filtering import Filter
from lorakiln.schemas.asking import Rule
from lorakiln.schemas.errors import ConfigError
from lorakiln.schemas.questions import Rating
from lorakiln.server import limits
from lorakiln.server.errors import ApiError, DisconnectedError

Item = TypeVar("Item")
ListOf = Annotated[list[Item], Field(fail_fast=True)]
"""A list that is checked only up to its first bad item, since each error takes kilobytes."""


class Body(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False)

    NEUTRAL: ClassVar[dict[str, list[Any]]] = {}
    """Values of unsupported parameters that ask for what happens anyway. So does null, for any."""

    @model_validator(mode="before")
    @classmethod
    def _without_neutral(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        kept = {k: v for k, v in given.items() if v is not None and v not in cls.NEUTRAL.get(k, ())}
        known = cls.model_fields
        unknown = enumerate(name for name in kept if name not in known)
        refused = (name for n, name in unknown if n == limits.IGNORED or cls._refuses(name, kept))
        first = next(refused, None)  # one error is enough
        return {name: value for name, value in kept.items() if name in known or name == first}

    @classmethod
    def _refuses(cls, name: str, given: Container[str]) -> bool:
        return True


class OpenBody(Body):
    """Is a part of OpenAI's API, to which clients and other providers add fields of their own."""

    @classmethod
    def _refuses(cls, name: str, given: Container[str]) -> bool:
        """Refuses only a parameter that is known to change the reply."""
        return name in cls.NEUTRAL


class _Filter(Body):
    documents: ListOf[str] | None = None
    metadata: dict[str, Any] = {}

    def filter(self) -> Filter:
        try:
            filter = Filter.of(self.documents, self.metadata)
        except ConfigError as error:
            raise ApiError(400, "invalid_value", str(error)) from None
        ids = filter.documents or ()
        values = len(ids) + sum(len(each) for _, each in filter.metadata)
        scans = sum("*" in id for id in ids) + len(filter.metadata)
        if values > limits.FILTER_VALUES or scans > limits.FILTER_SCANS:
            most = f"{limits.FILTER_VALUES} values, and {limits.FILTER_SCANS} wildcards and names"
            raise ApiError(400, "invalid_value", f"a filter may have up to {most}", "filter")
        return filter


class RetrievingBody(Body):
    k: Annotated[int, Field(ge=1, le=limits.K)] | None = None
    compose: Rule | None = None
    filter: _Filter = _Filter()


class SearchBody(RetrievingBody):
    query: str = Field(max_length=limits.PROMPT_CHARACTERS)

    def request(self) -> AskRequest:
        return AskRequest(self.query, k=self.k, rule=self.compose, filter=self.filter.filter())


class FeedbackBody(Body):
    id: str = Field(pattern=r"^(chatcmpl-|cmpl-|resp_)[0-9a-f]{32}(-[0-9]{1,2})?$")
    rating: Rating
    comment: str = Field("", max_length=limits.COMMENT_CHARACTERS)

    @property
    def bare_id(self) -> str:
        """The id without its API's prefix, and without its place in a batch."""
        return re.split("[-_]", self.id)[1]


Kind = TypeVar("Kind", bound=Body)


async def read(kind: type[Kind], request: Request) -> Kind:
    """Returns the request's body, which must come within the limits on its size and time."""
    data = b""

    async def receive_all(scope: Scope, receive: Receive, send: Send) -> None:
        nonlocal data
        data = await Request(scope, receive).body()

    async def refuse(message: Message) -> None:
        raise ApiError(413, "body_too_large", f"a body may have up to {limits.BODY_BYTES} bytes")

    # Around the whole app, the middleware would answer in plain text, which clients can't read.
    limited = RequestBodyLimitMiddleware(receive_all, limits.BODY_BYTES)
    try:
        async with asyncio.timeout(limits.BODY_SECONDS):
            await limited(request.scope, request.receive, refuse)
    except TimeoutError:
        cause = f"a body has {limits.BODY_SECONDS} s to come"
        raise ApiError(408, "body_too_slow", cause) from None
    except ClientDisconnect:
        raise DisconnectedError from None
    # In a thread, since a body of thousands of messages would hold up the probes.
    return await asyncio.to_thread(parse, kind, data)


def parse(kind: type[Kind], data: bytes) -> Kind:
    try:
        given = json.loads(data)
    except (ValueError, RecursionError) as error:
        raise ApiError(400, "invalid_json", f"the body is not JSON: {error}") from None
    try:
        return kind.model_validate(given)
    except ValidationError as error:
        problem = max(error.errors(), key=lambda each: len(each["loc"]))
        # Of a union, the place also names the member that was tried.
        place = (str(name) for name in problem["loc"] if name != "str" and "[" not in str(name))
        param = ".".join(place).removesuffix(".constrained-str") or None
        if problem["type"] == "extra_forbidden":
            cause = f"lorakiln can't honour {param}; leave it out"
            raise ApiError(400, "unsupported_parameter", cause, param) from None
        cause = f"{param}: {problem['msg']}" if param else "the body must be a JSON object"
        raise ApiError(400, "invalid_value", cause, param) from None
