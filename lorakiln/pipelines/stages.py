"""The stages of a bake, and what running one gives back."""

import math
from dataclasses import dataclass
from importlib import import_module

from lorakiln.schemas.work import Outcome, Worker


@dataclass(frozen=True)
class Stage:
    label: str
    name: str
    """Its worker's module. Not imported here: the driver loads no torch, the indexer only FAISS."""
    class_name: str
    uses_gpu: bool = True

    def worker(self) -> type[Worker]:
        return getattr(import_module(f"lorakiln.workers.{self.name}"), self.class_name)


AUGMENT = Stage("Augmenting", "augment", "AugmentWorker")
AUGMENT_REMOTELY = Stage("Augmenting", "augment", "AugmentWorker", uses_gpu=False)
TRAIN = Stage("Training", "train", "TrainWorker")
EMBED = Stage("Embedding", "embed", "EmbedWorker")
INDEX = Stage("Indexing", "index", "IndexWorker")


@dataclass(frozen=True)
class Turn:
    """How long actors go on starting tasks. Those that they don't start get no outcome."""

    seconds: float = math.inf
    """From when each has loaded its model. However short, it is enough for a first batch."""
    deadline: float = math.inf
    """In seconds since the epoch, as are the times below."""


UNLIMITED = Turn()


@dataclass(frozen=True)
class StageResult:
    """Of one shard."""

    stage: str
    outcomes: list[Outcome]
    started: float
    """After any model had loaded."""
    finished: float
