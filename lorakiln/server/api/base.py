"""Defines what the three APIs share: their parameters, and the course of a reply."""

import json
import time
from abc import ABC, abstractmethod
from collections.abc import Container, Sequence
from dataclasses import asdict
from difflib import get_close_matches
from typing import Annotated, Any, ClassVar, Literal, get_args

from pydantic import Field

from lorakiln.answering.request import AskRequest
from lorakiln.schemas.asking import DEFAULT_MODE, Message, Mode, Sampling
from lorakiln.schemas.results import Answer
from lorakiln.server import limits
from lorakiln.server.api.footnotes import without_footnotes
from lorakiln.server.bodies import ListOf, OpenBody, RetrievingBody
from lorakiln.server.errors import ApiError

MODELS: dict[str, Mode] = {"lorakiln": DEFAULT_MODE} | {f"lorakiln/{m}": m for m in get_args(Mode)}

_OPENAIS_OWN = ("answer", "truncated", "usage")
"""The fields of an answer that each API has its own names for. The others are added as they are."""

Stop = Annotated[str, Field(max_length=limits.STOP_CHARACTERS)]
TokenLimit = Annotated[int, Field(ge=1)]
Penalty = Annotated[float, Field(ge=-2, le=2)]
Speaker = Literal["system", "developer", "user", "assistant"]
Json = dict[str, Any]
MISSPELLED = 0.85
"""An unknown parameter whose name is so much like one of ours was meant to be that one."""


class Reply(ABC):
    """Words answers as an API does, whole or as events. A stream has one answer."""

    ID_PREFIX: ClassVar[str]

    def __init__(self, body: "AskingBody", id: str) -> None:
        self.id = self.ID_PREFIX + id
        self._created, self._body, self._sent = int(time.time()), body, ""

    @abstractmethod
    def whole(self, answers: Sequence[Answer]) -> Json: ...

    @abstractmethod
    def opening(self, answer: Answer | None) -> str:
        """Makes the first events. `answer` is set if it is already finished."""

    def growth(self, text: str) -> str:
        """Makes an event of the text that hasn't been sent yet, if there is any."""
        more, self._sent = text[len(self._sent) :], max(self._sent, text, key=len)
        return self._delta(more) if more else ""

    @abstractmethod
    def closing(self, answer: Answer) -> str: ...

    def failure(self, error: ApiError) -> str:
        return event(error.body())

    @abstractmethod
    def _delta(self, text: str) -> str: ...


class TextPart(OpenBody):
    type: Literal["text"]
    text: str


class _StreamOptions(OpenBody):
    include_usage: bool = False


class AskingBody(RetrievingBody, OpenBody):
    NEUTRAL: ClassVar = {
        "n": [1],
        "logprobs": [False],
        "top_logprobs": [0],
        "logit_bias": [{}],
        "tool_choice": ["none", "auto"],
        "function_call": ["none", "auto"],
        # Those of vLLM, llama.cpp and their like.
        "min_p": [0],
        "min_tokens": [0],
        "repetition_penalty": [1],
        "repeat_penalty": [1],
        "guided_choice": [],
        "guided_grammar": [],
        "guided_json": [],
        "guided_regex": [],
        "structured_outputs": [],
        "grammar": [""],
        "json_schema": [],
        "documents": [],  # it belongs in `filter`, and to ignore it would open the whole store
    }

    model: str
    stream: bool = False
    stream_options: _StreamOptions = _StreamOptions()
    temperature: float = Field(0, ge=0, le=2)
    top_p: float = Field(1, ge=0, le=1)
    top_k: int = Field(0, ge=-1)
    seed: int | None = None
    stop: Stop | Annotated[ListOf[Stop], Field(max_length=limits.STOPS)] = ""
    presence_penalty: Penalty = 0
    frequency_penalty: Penalty = 0
    citations_in_text: bool | None = None

    @classmethod
    def _refuses(cls, name: str, given: Container[str]) -> bool:
        """Also refuses a misspelling, such as `filters`, of a parameter that is missing."""
        missing = [each for each in cls.model_fields if each not in given]
        is_misspelled = get_close_matches(name.lower(), missing, cutoff=MISSPELLED)
        return name in cls.NEUTRAL or bool(is_misspelled)

    @abstractmethod
    def requests(self) -> list[AskRequest]: ...

    def _request(self, messages: list[Message], param: str, *most: int | None) -> AskRequest:
        """Returns a chat's request. `param` names it in errors, and `most` limits the tokens."""
        mode = mode_of(self.model)
        system = [each for each in messages if each.role == "system"]
        turns = [each for each in messages if each.role != "system"]
        if not turns or turns[-1].role != "user":
            raise ApiError(400, "invalid_value", "the last message must be the user's", param)
        question = turns.pop().content
        size = len(question) + sum(len(each.content) for each in system)
        if size > limits.PROMPT_CHARACTERS:
            what = "the question with the system messages" if system else "the question"
            cause = f"{what} has {size:,} characters; shorten it to {limits.PROMPT_CHARACTERS:,}"
            raise ApiError(400, "context_length_exceeded", cause, param)
        if len(system) >= limits.MESSAGES:
            cause = f"there are {len(system)} system messages; send fewer than {limits.MESSAGES}"
            raise ApiError(400, "context_length_exceeded", cause, param)
        room = limits.MESSAGES - len(system) - 1, limits.PROMPT_CHARACTERS - size
        history = [*system, *_latest(turns, *room)]
        sampling = Sampling(
            self.temperature,
            self.top_p,
            self.seed,
            self.stop,
            self.presence_penalty,
            self.frequency_penalty,
            max(0, self.top_k),  # vLLM's clients turn it off with -1
        )
        tokens = min((min(each, limits.MAX_TOKENS) for each in most if each), default=None)
        only = self.filter.filter()
        return AskRequest(question, mode, self.k, self.compose, tokens, history, only, sampling)


def _latest(turns: list[Message], count: int, characters: int) -> list[Message]:
    """Returns as many of the last turns as fit."""
    kept: list[Message] = []
    for turn in reversed(turns):
        if turn.role == "assistant":
            turn = Message(turn.role, without_footnotes(turn.content))
        if len(kept) == count or (characters := characters - len(turn.content)) < 0:
            break
        kept.append(turn)
    return kept[::-1]


def message_of(role: Speaker, content: str | Sequence[TextPart]) -> Message:
    text = content if isinstance(content, str) else "\n".join(part.text for part in content)
    return Message("system" if role == "developer" else role, text)


def mode_of(model: str) -> Mode:
    if model not in MODELS:
        cause = f"there is no model {model!r:.80}; choose from {', '.join(MODELS)}"
        raise ApiError(404, "model_not_found", cause, "model")
    return MODELS[model]


def event(fields: Json) -> str:
    return f"data: {json.dumps(fields)}\n\n"


def our_fields(answer: Answer) -> Json:
    return {name: value for name, value in asdict(answer).items() if name not in _OPENAIS_OWN}
