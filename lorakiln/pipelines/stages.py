"""The stages of a bake, and what running one gives back."""

from dataclasses import dataclass
from importlib import import_module

from lorakiln.schemas.work import Outcome, Worker


@dataclass(frozen=True)
class Stage:
    label: str
    module: str
    """Named, not imported, so that the driver never loads torch and the indexer only FAISS."""
    class_name: str
    uses_gpu: bool = True

    def worker(self) -> type[Worker]:
        return getattr(import_module(f"lorakiln.workers.{self.module}"), self.class_name)


AUGMENT = Stage("Augmenting", "augment", "AugmentWorker")
AUGMENT_REMOTELY = Stage("Augmenting", "augment", "AugmentWorker", uses_gpu=False)
TRAIN = Stage("Training", "train", "TrainWorker")
EMBED = Stage("Embedding", "embed", "EmbedWorker")
INDEX = Stage("Indexing", "index", "IndexWorker")


@dataclass(frozen=True)
class StageResult:
    outcomes: list[Outcome]
    started: float = 0
    """When its first batch began, after any model had loaded, in seconds since the epoch."""
    finished: float = 0

    @property
    def seconds(self) -> float:
        return self.finished - self.started
