"""What augmentation asks of a language model, wherever it runs."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol


@dataclass(frozen=True)
class Request:
    prompt: str
    max_tokens: int
    seed: int | None
    """Seeds the sampling. None asks for the likeliest tokens."""


@dataclass(frozen=True)
class Reply:
    text: str
    tokens: int
    complete: bool
    """False if `max_tokens` cut it short."""


class Writer(Protocol):
    follows_instructions: bool
    """Whether it can be asked for a list in a given form."""
    at_once: int
    """How many requests it works on at a time."""

    def write(self, requests: Sequence[Request]) -> list[Reply]: ...
