"""The stages of a bake, and what running one gives back."""

import math
from dataclasses import dataclass, field, replace
from pkgutil import resolve_name

from lorakiln.augmentation.backends.choice import backend_for
from lorakiln.schemas.results import Device
from lorakiln.schemas.work import Outcome, Setup, Task, Worker


@dataclass(frozen=True)
class Stage:
    label: str
    name: str
    path: str
    """Of its worker. Not imported here: the driver loads no torch, and the indexer only FAISS."""
    computes: bool = True
    """False if it only waits for an endpoint's replies."""

    def worker(self) -> type[Worker]:
        return resolve_name(self.path)


AUGMENT = Stage("Augmenting", "augment", "lorakiln.workers.augment:AugmentWorker")
TRAIN = Stage("Training", "train", "lorakiln.workers.train:TrainWorker")
EMBED = Stage("Embedding", "embed", "lorakiln.workers.embed:EmbedWorker")
INDEX = Stage("Indexing", "index", "lorakiln.workers.index:IndexWorker")


def augmenting(setup: Setup) -> Stage:
    return replace(AUGMENT, computes=backend_for(setup).computes)


@dataclass(frozen=True)
class Turn:
    """How long actors go on starting tasks. Those that they don't start get no outcome."""

    seconds: float = math.inf
    """From when each has loaded its model. However short, it is enough for a first batch."""
    deadline: float = math.inf
    """In seconds since the epoch, as are the times below."""


@dataclass(frozen=True)
class Flow:
    """Stages that run at once. What one finishes without an error streams into the next."""

    stages: tuple[Stage, ...]
    tasks: list[Task]
    turn: Turn = Turn()
    waived: list[Task] = field(default_factory=list)
    """More tasks, which begin at the second stage."""

    @property
    def size(self) -> int:
        return len(self.tasks) + len(self.waived)

    @property
    def label(self) -> str:
        return self.stages[0].label if len(self.stages) == 1 else "Baking"


@dataclass(frozen=True)
class StageResult:
    """Of one shard."""

    stage: str
    outcomes: list[Outcome]
    started: float
    """After any model had loaded."""
    finished: float
    device: Device
    node: str = ""
