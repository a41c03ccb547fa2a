"""Defines what augmentation asks of a language model, wherever it runs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

from lorakiln.schemas.results import Device

TOP_K = 50
"""A local model samples among this many of its likeliest tokens."""

OnReplies = Callable[[int], None]
"""A callback that gets the number of replies that have just finished."""


@dataclass(frozen=True)
class LLMRequest:
    prompt: str
    max_tokens: int
    seed: int | None
    """Seeds the sampling. None asks for greedy decoding."""
    prefix: str = ""
    """The reply starts with this. Only a model that doesn't follow instructions is given one."""
    optional: bool = False
    """Says that there may be nothing to write, so that an empty reply is no failure."""


@dataclass(frozen=True)
class LLMReply:
    text: str
    tokens: int
    complete: bool
    """Says that the reply ended by itself, and not at `max_tokens`."""


class LLMBackend(Protocol):
    device: Device
    follows_instructions: bool
    """Says whether it can be asked for a list in a given form."""

    @property
    def at_once(self) -> int:
        """Returns how many requests it works on at a time, which may change as it goes."""

    def generate(self, requests: Sequence[LLMRequest], on_replies: OnReplies) -> list[LLMReply]: ...
