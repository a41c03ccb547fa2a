"""What the caller asks of a bake."""

import math
import os
import time
from collections.abc import Sequence
from dataclasses import dataclass

from lorakiln.corpus.changes import read_changes
from lorakiln.objects.locate import Location
from lorakiln.schemas.durations import Duration, argument_seconds
from lorakiln.schemas.errors import ConfigError
from lorakiln.schemas.settings import Layers


@dataclass(frozen=True)
class Order:
    sources: list[Location]
    changed: list[str] | None
    dry_run: bool
    max_passages: int | None
    deadline: float
    """In seconds since the epoch."""
    allow_mass_delete: bool
    allow_retrain: bool
    retry_failed: bool
    gate: float | None
    preset: str | None
    config: Layers

    def __post_init__(self) -> None:
        if self.max_passages is not None and self.max_passages < 0:
            raise ConfigError(f"max_passages must be 0 or more, not {self.max_passages}")
        if self.gate is not None and not 0 <= self.gate <= 1:
            raise ConfigError(f"the gate is a share between 0 and 1, not {self.gate}")

    @property
    def source_names(self) -> str:
        return ", ".join(map(str, self.sources)) or "an empty list of sources"


def listed(sources: Location | Sequence[Location]) -> list[Location]:
    return [sources] if isinstance(sources, str | os.PathLike) else list(sources)


def changed_names(changed: Location | Sequence[str] | None) -> list[str] | None:
    if isinstance(changed, str | os.PathLike):
        return read_changes(changed)
    return None if changed is None else list(map(str, changed))


def time_in(deadline: Duration | None) -> float:
    return math.inf if deadline is None else time.time() + argument_seconds("deadline", deadline)
