"""What augmentation asks of a language model, wherever it runs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

from lorakiln.schemas.results import Device

TOP_K = 50
"""A model in the actor samples among so many of its likeliest tokens."""

OnReplies = Callable[[int], None]
"""Hears that so many more replies are complete."""


@dataclass(frozen=True)
class LLMRequest:
    prompt: str
    max_tokens: int
    seed: int | None
    """Seeds the sampling. None asks for the likeliest tokens."""


@dataclass(frozen=True)
class LLMReply:
    text: str
    tokens: int
    complete: bool
    """False if `max_tokens` cut it short."""


class LLMBackend(Protocol):
    device: Device
    follows_instructions: bool
    """Whether it can be asked for a list in a given form."""

    @property
    def at_once(self) -> int:
        """How many requests it works on at a time. This may change as it goes."""

    def generate(self, requests: Sequence[LLMRequest], on_replies: OnReplies) -> list[LLMReply]: ...
