"""The instruction models that write a reader's answers: one at an endpoint, or a local one."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple, Protocol

from lorakiln.models.compute import ComputeThread
from lorakiln.schemas.asking import Message, Sampling
from lorakiln.schemas.errors import InputError, LorakilnError, brief
from lorakiln.schemas.results import Usage

if TYPE_CHECKING:
    from lorakiln.models.chat_model import ChatModel
    from lorakiln.models.endpoint import Endpoint

log = logging.getLogger(__name__)


class Written(NamedTuple):
    text: str
    usage: Usage
    truncated: bool


class Writer(Protocol):
    def write(
        self, messages: Sequence[Message], max_tokens: int, sampling: Sampling
    ) -> Written | None:
        """Returns the reply to the last message. If there can be none, it warns."""


@dataclass(frozen=True)
class EndpointWriter:
    endpoint: "Endpoint"

    def write(
        self, messages: Sequence[Message], max_tokens: int, sampling: Sampling
    ) -> Written | None:
        import openai

        fields = {name: value for name, value in vars(sampling).items() if value}
        fields.pop("top_k", None)  # OpenAI's API has none
        if sampling.seed is not None:
            fields["seed"] = sampling.seed
        try:
            reply = self.endpoint.complete(messages, max_tokens, **{"temperature": 0} | fields)
        except (LorakilnError, openai.APIError, ValueError) as error:
            log.warning("the local reader answered, since ask.endpoint failed: %s", brief(error))
            return None
        return Written(reply.text, reply.usage, reply.truncated)


@dataclass(frozen=True)
class LocalWriter:
    """Decodes greedily. Of the sampling, it heeds only the stops."""

    model: "ChatModel"
    compute: ComputeThread

    def write(
        self, messages: Sequence[Message], max_tokens: int, sampling: Sampling
    ) -> Written | None:
        try:
            text, usage, truncated = self.model.complete(messages, max_tokens, self.compute)
        except InputError as error:
            log.warning("the span reader answered in place of ask.generative_reader: %s", error)
            return None
        end = min(sampling.stops_in(text), default=None)
        return Written(text[:end], usage, truncated and end is None)
