"""Defines what the driver and workers exchange: keys and file names, never text or tensors."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Protocol, Self

from lorakiln.schemas.config import Config, Model, Precision, WarmupRecipe
from lorakiln.schemas.keys import Fingerprints, Keys, digest
from lorakiln.schemas.records import File, Fit, Warmup
from lorakiln.schemas.results import Device

Advance = Callable[[float], None]
"""Is called with the number of tasks just finished, which may be a fraction."""
MAX_RANKS = 8
"""A step of the scope `corpus` has at most so many batches, and so many workers to share them."""
GPU_SHARE_VARIABLE = "LORAKILN_GPU_SHARE"
"""Tells a worker's process how much of its GPU it may fill."""


@dataclass(frozen=True)
class StageContext:
    store: str
    config: Config
    """Each of its models is pinned to a commit or an absolute path."""
    fingerprints: Fingerprints
    warmup: Warmup | None = None
    stamps: frozenset[str] = frozenset()
    """These vouch for the model files that the driver has hashed, so no worker does it again."""
    gpus: float = 0
    """Ray has given the actor this many GPUs."""
    deadline: float = math.inf
    """No reply of an endpoint is awaited beyond this time, in seconds since the epoch."""
    healed: frozenset[str] = frozenset()
    """The passages with these text keys have second keys."""
    imported: Mapping[str, str] = field(default_factory=dict)
    """Maps the text key of each passage that has imported pairs to its augmentation's key."""

    @property
    def keys(self) -> Keys:
        return Keys(self.config, self.fingerprints, self.healed, self.imported)


@dataclass(frozen=True, slots=True)
class Unit:
    """Names the passages that one adapter learns. A lone passage's unit has its text key."""

    key: str
    passages: tuple[str, ...]

    @classmethod
    def of(cls, text_keys: Iterable[str]) -> Self:
        passages = tuple(sorted(set(text_keys)))
        return cls(passages[0] if len(passages) == 1 else digest("unit", passages), passages)

    @property
    def task(self) -> "Task":
        return Task(self.key, members=self.passages if len(self.passages) > 1 else ())


@dataclass(frozen=True, slots=True)
class Task:
    key: str
    """Is a passage's or a unit's key or, for embeddings and the index, that of the file to make."""
    inputs: tuple[File, ...] = ()
    earlier: tuple[File, ...] = ()
    """Names the last snapshot's files, from which most of the result can be copied."""
    members: tuple[str, ...] = ()
    """Lists the text keys of a unit that has several passages."""

    @property
    def passages(self) -> tuple[str, ...]:
        return self.members or (self.key,)


@dataclass(frozen=True)
class Outcome:
    key: str
    tokens: int = 0
    file: File | None = None
    fit: Fit | None = None
    error: str | None = None
    falls_short: bool = False
    """Says that the passage got far fewer pairs than the augmenter was asked for."""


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

    def __init__(self, context: StageContext) -> None: ...

    def __call__(self, tasks: list[Task], advance: Advance, until: float) -> list[Outcome]:
        """Runs at least one task, and returns no outcome for those not started by `until`."""
