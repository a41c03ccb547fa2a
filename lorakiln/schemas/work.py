"""What the driver and the workers tell each other: keys and file names, never text or tensors."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from lorakiln.schemas.config import Config, Model, Precision, WarmupRecipe
from lorakiln.schemas.keys import Fingerprints, Keys
from lorakiln.schemas.records import File, Fit, Warmup
from lorakiln.schemas.results import Device

Advance = Callable[[float], None]
"""Hears that so many more tasks are done, or fractions of one."""


@dataclass(frozen=True)
class StageContext:
    store: str
    config: Config
    """With each model pinned to a commit or an absolute path."""
    fingerprints: Fingerprints
    warmup: Warmup | None = None
    stamps: frozenset[str] = frozenset()
    """Vouch for the model files that the driver has hashed, so that nobody hashes them again."""
    gpus: float = 0
    """What Ray has given the actor that this is for."""

    @property
    def keys(self) -> Keys:
        return Keys(self.config, self.fingerprints)


@dataclass(frozen=True, slots=True)
class Task:
    key: str
    """The text key of a passage; for embeddings and the index, the key of the file to make."""
    inputs: tuple[File, ...] = ()
    earlier: tuple[File, ...] = ()
    """What the last snapshot has, from which most of the result can be copied."""


@dataclass(frozen=True)
class Outcome:
    key: str
    tokens: int = 0
    file: File | None = None
    fit: Fit | None = None
    error: str | None = None


@dataclass(frozen=True)
class WarmupTask:
    store: str
    key: str
    base: Model
    base_fingerprint: str
    precision: Precision
    recipe: WarmupRecipe
    examples: File
    steps: int
    stamps: frozenset[str] = frozenset()


class Worker(Protocol):
    device: Device

    def __init__(self, setup: StageContext) -> None: ...

    def __call__(self, tasks: list[Task], advance: Advance, until: float) -> list[Outcome]:
        """It always starts on some. What it hasn't started by the time `until` gets no outcome."""
