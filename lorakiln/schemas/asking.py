"""The choices in asking a question, and their defaults."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Literal, get_args

from lorakiln.schemas.errors import ConfigError

Mode = Literal[
    "auto", "parametric", "reader", "context", "combine", "closed-book", "iterative", "retro"
]
Control = Literal["wrong-adapter", "gold-adapter", "gold-context", "da-rag", "da-rag-pairs"]
"""Further modes of `eval`, which tell apart retrieving, storing and merging."""

Rule = Literal["scores", "mean", "sum", "ties", "route", "rag-sequence", "rag-token"]
"""The first four make one adapter of several. The others run each adapter by itself."""

Route = Literal["adapter", "text", "both", "unused"]
Why = Literal[
    "mode",
    "baked",
    "read",
    "unbaked",
    "fast-changing",
    "bake-failed",
    "failed-probes",
    "unloadable",
    "withheld",
    "retried",
    "outranked",
    "irrelevant",
    "too-long",
    "correction",
    "stale-correction",
    "disagrees",
]
Doubt = Literal["guess", "nearest"]
"""A reply in doubt is a guess that says so, or else only the nearest text."""
PassageKind = Literal["text", "pair", "correction"]
"""The title of a user's own pair or of a correction is its question, and its text the answer."""
Staleness = Literal["changed", "removed"]
Trigger = Literal["bridge", "flare", "dragin"]
"""Decides when the mode `iterative` retrieves again, and with which query."""
Role = Literal["system", "user", "assistant"]

DEFAULT_MODE: Mode = "auto"
DEFAULT_RULE: Rule = "route"
DEFAULT_K = 3
DEFAULT_MAX_TOKENS = 64
DEFAULT_CACHE_MB = 512
MAX_QUESTION_CHARACTERS = 32_000


@dataclass(frozen=True)
class Message:
    role: Role
    content: str

    def __post_init__(self) -> None:
        require_choice("role", self.role, get_args(Role))


@dataclass(frozen=True)
class Sampling:
    """Sampling parameters as OpenAI defines them, except that the default is greedy."""

    temperature: float = 0
    top_p: float = 1
    seed: int | None = None
    stop: Sequence[str] = ()
    presence_penalty: float = 0
    frequency_penalty: float = 0
    top_k: int = 0
    """Only so many of the likeliest tokens may be drawn, or with 0 all."""

    def __post_init__(self) -> None:
        penalty = (-2, 2)
        ranges = {"presence_penalty": penalty, "frequency_penalty": penalty}
        for name, (low, high) in (ranges | {"temperature": (0, 2), "top_p": (0, 1)}).items():
            value = getattr(self, name)
            if not (isinstance(value, Real) and low <= float(value) <= high):
                raise ConfigError(f"{name} must be {low} to {high}, not {value!r}")
        if not isinstance(self.top_k, int) or self.top_k < 0:
            raise ConfigError(f"top_k must be a whole number from 0 up, not {self.top_k!r}")
        if not isinstance(self.seed, int | float | str | bytes | None):
            raise ConfigError(f"seed must be a whole number, not {self.seed!r}")
        several = isinstance(self.stop, Iterable) and not isinstance(self.stop, str)
        stops = tuple(filter(None, self.stop if several else [self.stop]))
        if not all(isinstance(stop, str) for stop in stops):
            raise ConfigError(f"stop takes a text or a list of texts, not {self.stop!r}")
        object.__setattr__(self, "stop", stops)

    def stops_in(self, text: str) -> list[int]:
        """Returns where each stop that the text has first begins."""
        return [text.index(stop) for stop in self.stop if stop in text]


def only_adapters(routes: Iterable[Route | None]) -> bool:
    """Says whether some source was used, and each of those as an adapter alone."""
    return set(routes) - {"unused"} == {"adapter"}


def require_choice(name: str, value: str, choices: Sequence[str]) -> None:
    if value not in choices:
        raise ConfigError(f"unknown {name} {value!r}; choose from {', '.join(choices)}")


def require_positive(name: str, value: int | None) -> None:
    if value is not None and value < 1:
        raise ConfigError(f"{name} must be 1 or more, not {value}")
