"""Asks an OpenAI-compatible server for a chat completion, and explains its failures."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import openai

from lorakiln.schemas.asking import Message
from lorakiln.schemas.errors import ConfigError, UnavailableError, brief
from lorakiln.schemas.results import Usage


@dataclass(frozen=True)
class EndpointReply:
    text: str
    usage: Usage
    truncated: bool
    retried: bool


class Endpoint:
    def __init__(self, url: str, model: str, setting: str, timeout: float, retries: int) -> None:
        """`setting` is what an error calls the model's name."""
        # The client backs off between its retries, and waits as long as a 429's Retry-After asks.
        self._client = openai.OpenAI(
            base_url=url,
            api_key=os.environ.get("OPENAI_API_KEY") or "none",
            timeout=timeout,
            max_retries=retries,
        )
        self._where, self._model, self._setting = f"the endpoint {url}", model, setting

    def complete(
        self, messages: Sequence[Message], max_tokens: int, **sampling: Any
    ) -> EndpointReply:
        """Returns the reply. A fault of this request alone raises APIError or ValueError."""
        where = self._where
        turns: list[Any] = [{"role": each.role, "content": each.content} for each in messages]
        try:
            response = self._client.chat.completions.with_raw_response.create(
                model=self._model, messages=turns, max_tokens=max_tokens, **sampling
            )
        except openai.APIConnectionError as error:
            raise UnavailableError(f"{where} doesn't answer: {brief(error)}") from error
        except openai.APIStatusError as error:
            status = error.status_code
            # The body is left out of these, since servers echo the key that they refuse.
            if status in (401, 403):
                raise ConfigError(f"{where} answers {status}; check OPENAI_API_KEY") from None
            if status == 404:
                raise ConfigError(
                    f"{where} answers 404 for the model {self._model}; check {self._setting}, and "
                    "that the URL ends as the server expects, usually in /v1"
                ) from None
            if status in (408, 429) or status > 500:
                raise UnavailableError(f"{where} still answers {status} after retries") from error
            raise
        completion = response.parse()
        if not getattr(completion, "choices", None):
            raise ValueError(f"{where} sent something other than a chat completion")
        choice, counts = completion.choices[0], completion.usage
        return EndpointReply(
            text=(choice.message.content or "").strip(),
            usage=Usage(counts.prompt_tokens or 0, counts.completion_tokens or 0)
            if counts
            else Usage(),
            truncated=choice.finish_reason == "length",
            retried=bool(response.retries_taken),
        )
