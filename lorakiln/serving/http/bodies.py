"""Reads what clients send. A parameter is honoured or refused, never ignored."""

import json
from typing import Annotated, Any, Literal, TypeVar, get_args

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from lorakiln.retrieval.filtering import Filter
from lorakiln.schemas.asking import DEFAULT_MODE, Message, Mode, Rule, Sampling
from lorakiln.serving.http import limits
from lorakiln.serving.http.errors import ApiError
from lorakiln.serving.modes import AskRequest

MODELS: dict[str, Mode] = {"lorakiln": DEFAULT_MODE} | {f"lorakiln/{m}": m for m in get_args(Mode)}

_NEUTRAL: dict[str, list[Any]] = {
    "n": [1],
    "logprobs": [False],
    "top_logprobs": [0],
    "logit_bias": [{}],
    "tools": [[]],
    "tool_calls": [[]],
    "annotations": [[]],
    "tool_choice": ["none", "auto"],
    "parallel_tool_calls": [False, True],
    "response_format": [{"type": "text"}],
    "modalities": [["text"]],
    "store": [False],
    "service_tier": ["auto", "default"],
    "include_obfuscation": [False],
}
"""Values of unsupported parameters that ask for what happens anyway. So does null, for any."""

Stop = Annotated[str, Field(max_length=limits.STOP_CHARACTERS)]
TokenLimit = Annotated[int, Field(ge=1, le=limits.MAX_TOKENS)]
Penalty = Annotated[float, Field(ge=-2, le=2)]


class _Body(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _without_neutral(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        return {k: v for k, v in given.items() if v is not None and v not in _NEUTRAL.get(k, ())}


class _Part(_Body):
    type: Literal["text"]
    text: str


class _Message(_Body):
    role: Literal["system", "developer", "user", "assistant"]
    content: str | list[_Part]

    def message(self) -> Message:
        content = self.content
        text = content if isinstance(content, str) else "\n".join(part.text for part in content)
        return Message("system" if self.role == "developer" else self.role, text)


class _Filter(_Body):
    documents: list[str] | None = None
    metadata: dict[str, Any] = {}

    def filter(self) -> Filter:
        filter = Filter.of(self.documents, self.metadata)
        ids = filter.documents or ()
        values = len(ids) + sum(len(each) for _, each in filter.metadata)
        scans = sum("*" in id for id in ids) + len(filter.metadata)
        if values > limits.FILTER_VALUES or scans > limits.FILTER_SCANS:
            most = f"{limits.FILTER_VALUES} values, and {limits.FILTER_SCANS} wildcards and names"
            raise ApiError(400, "invalid_value", f"a filter may have up to {most}", "filter")
        return filter


class _StreamOptions(_Body):
    include_usage: bool = False


class _Retrieving(_Body):
    k: Annotated[int, Field(ge=1, le=limits.K)] | None = None
    compose: Rule | None = None
    filter: _Filter = _Filter()


class SearchBody(_Retrieving):
    query: str = Field(max_length=limits.PROMPT_CHARACTERS)

    def request(self) -> AskRequest:
        return AskRequest(self.query, k=self.k, rule=self.compose, filter=self.filter.filter())


class ChatBody(_Retrieving):
    model: str
    messages: list[_Message] = Field(min_length=1, max_length=limits.MESSAGES)
    stream: bool = False
    stream_options: _StreamOptions = _StreamOptions()
    max_tokens: TokenLimit | None = None
    max_completion_tokens: TokenLimit | None = None
    temperature: float = Field(0, ge=0, le=2)
    top_p: float = Field(1, ge=0, le=1)
    seed: int | None = None
    stop: Stop | Annotated[list[Stop], Field(max_length=limits.STOPS)] = []
    presence_penalty: Penalty = 0
    frequency_penalty: Penalty = 0
    user: str = ""
    safety_identifier: str = ""
    prompt_cache_key: str = ""
    """These three are labels for the provider, and ask nothing of the answer."""

    def request(self) -> AskRequest:
        mode, messages = mode_of(self.model), [each.message() for each in self.messages]
        if (size := sum(len(each.content) for each in messages)) > limits.PROMPT_CHARACTERS:
            cause = f"the messages have {size} characters, of {limits.PROMPT_CHARACTERS} allowed"
            raise ApiError(400, "context_length_exceeded", cause, "messages")
        *history, last = sorted(messages, key=lambda message: message.role != "system")
        if last.role != "user":
            raise ApiError(400, "invalid_value", "the last message must be the user's", "messages")
        sampling = Sampling(
            self.temperature,
            self.top_p,
            self.seed,
            self.stop,
            self.presence_penalty,
            self.frequency_penalty,
        )
        given = filter(None, (self.max_tokens, self.max_completion_tokens))
        most, only = min(given, default=None), self.filter.filter()
        return AskRequest(last.content, mode, self.k, self.compose, most, history, only, sampling)


Body = TypeVar("Body", bound=_Body)


def mode_of(model: str) -> Mode:
    if model not in MODELS:
        cause = f"there is no model {model!r:.80}; choose from {', '.join(MODELS)}"
        raise ApiError(404, "model_not_found", cause, "model")
    return MODELS[model]


def parse(kind: type[Body], data: bytes) -> Body:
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
