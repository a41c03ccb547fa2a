"""The stages of a bake, and the interface of whatever runs them."""

import math
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, closing
from dataclasses import dataclass, field, replace
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Protocol, Self

from lorakiln.progress import StageProgress, Steps
from lorakiln.schemas.results import Device
from lorakiln.schemas.work import Outcome, StageContext, Task, Worker

if TYPE_CHECKING:  # the other workers need none of the formats
    from lorakiln.corpus.pieces import ReadingRecipe


@dataclass(frozen=True)
class Stage:
    label: str
    name: str
    path: str
    """The worker's import path. The driver loads no torch, and the indexer needs none."""
    computes: bool = True
    """False if it only waits for an endpoint's replies."""
    data_parallel: bool = False
    """All its workers share each task, as the ranks of one process group."""

    def worker(self) -> type[Worker]:
        return resolve_name(self.path)


AUGMENT = Stage("Augmenting", "augment", "lorakiln.workers.augment:AugmentWorker")
AUGMENT_REMOTELY = replace(AUGMENT, path="lorakiln.workers.endpoint:EndpointWorker", computes=False)
TRAIN = Stage("Training", "train", "lorakiln.workers.train:TrainWorker")
TRAIN_TOGETHER = replace(TRAIN, path="lorakiln.workers.corpus:CorpusWorker", data_parallel=True)
CHECK = replace(TRAIN, label="Checking", path="lorakiln.workers.train:CheckWorker")
EMBED = Stage("Embedding", "embed", "lorakiln.workers.embed:EmbedWorker")
INDEX = Stage("Indexing", "index", "lorakiln.workers.index:IndexWorker")


def augmenting(context: StageContext) -> Stage:
    return AUGMENT_REMOTELY if context.config.augment.endpoint else AUGMENT


@dataclass(frozen=True)
class TimeBudget:
    """How long actors go on starting tasks. Those that they don't start get no outcome."""

    seconds: float = math.inf
    """Counted from when each has loaded its model. A first batch always starts."""
    deadline: float = math.inf
    """In seconds since the epoch, as are the times below."""


@dataclass(frozen=True)
class StageRun:
    """Stages that run at once. What one finishes without an error streams into the next."""

    stages: tuple[Stage, ...]
    tasks: list[Task]
    budget: TimeBudget = TimeBudget()
    already_augmented: list[Task] = field(default_factory=list)
    """More tasks, which begin at the second stage."""

    @property
    def size(self) -> int:
        return len(self.tasks) + len(self.already_augmented)

    @property
    def label(self) -> str:
        return self.stages[0].label if len(self.stages) == 1 else "Baking"


@dataclass(frozen=True)
class StageResult:
    """What one stage made of one shard."""

    stage: str
    outcomes: list[Outcome]
    started: float
    """After any model had loaded."""
    finished: float
    device: Device
    node: str = ""


class Executor(Protocol):
    """Runs stages' workers: on Ray, or for the tests in the caller's process."""

    def have_room(self, stages: Sequence[Stage], context: StageContext, tasks: int) -> bool:
        """Returns whether the stages can run at once. Raises if one can't even run alone."""

    def run(
        self, run: StageRun, context: StageContext, progress: StageProgress
    ) -> Iterator[StageResult]:
        """Yields each shard's result. It may end early, and leave tasks without an outcome."""

    def read(
        self, recipe: "ReadingRecipe", shards: list[bytes], actors: int | None
    ) -> Generator[bytes]:
        """Yields what a `ReadWorker` makes of each shard, in order. It may end early."""


class StageRunner(ExitStack):
    """Gives an executor one run after another, and opens it only once there is work.

    Between the runs it shows whatever the driver is `doing`.
    """

    def __init__(
        self,
        open_executor: Callable[[StageContext], AbstractContextManager[Executor]],
        progress: bool,
    ) -> None:
        super().__init__()
        self._open_executor = open_executor
        self._progress = progress
        self._executor: Executor | None = None
        self._running: Generator[object] | None = None

    def __enter__(self) -> Self:
        self.enter_context(Steps(self._progress))
        return self

    def executor(self, context: StageContext) -> Executor:
        if self._executor is None:
            self._executor = self.enter_context(self._open_executor(context))
            self.callback(self._stop)
        return self._executor

    def run(self, run: StageRun, context: StageContext) -> Iterator[StageResult]:
        """Yields each shard's result as it comes. A run that was left unfinished is stopped."""
        self._stop()
        if not run.size or time.time() >= run.budget.deadline:
            return iter(())
        self._running = results = self._run(run, context)
        return results

    def read(
        self, context: StageContext, recipe: "ReadingRecipe", shards: list[bytes]
    ) -> Generator[bytes]:
        self._stop()
        self._running = results = self._read(context, recipe, shards)
        return results

    def _read(
        self, context: StageContext, recipe: "ReadingRecipe", shards: list[bytes]
    ) -> Generator[bytes]:
        if not shards:
            return
        results = self.executor(context).read(recipe, shards, context.config.resources.actors)
        with StageProgress("Reading", len(shards), self._progress) as progress, closing(results):
            for each in results:
                progress.advance(1)
                yield each

    def _run(self, run: StageRun, context: StageContext) -> Generator[StageResult]:
        total = len(run.tasks) + run.size * (len(run.stages) - 1)
        executor = self.executor(context)
        with StageProgress(run.label, total, self._progress) as progress:
            yield from executor.run(run, context, progress)

    def _stop(self) -> None:
        if self._running:
            self._running.close()
