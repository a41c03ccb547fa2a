"""The Ray side of a stage: an actor that wraps a worker, and survives what kills it."""

import time
from dataclasses import dataclass
from typing import Any

import ray
from pydantic import TypeAdapter

from lorakiln.pipelines.stages import Stage, StageResult, Turn
from lorakiln.schemas.errors import ConfigError, LorakilnError
from lorakiln.schemas.work import Advance, Outcome, Setup, Task, Worker

ATTEMPTS_TOGETHER = 2
"""Ray Data retries a shard that kills its actor without limit. After these, tasks go one by one."""
_REPORT_SECONDS = 0.5


@dataclass(frozen=True)
class Shard:
    id: str
    tasks: list[Task]


@dataclass(frozen=True)
class Reply:
    shard: str
    result: StageResult | None = None
    """None if the turn was over, or there was an error."""
    error: tuple[str, str] | None = None
    """Its kind and message. Raised in the actor, it would arrive under a wall of logs."""

    def raise_error(self) -> None:
        if self.error:
            kinds = {error.kind: error for error in LorakilnError.__subclasses__()}
            raise kinds.get(self.error[0], LorakilnError)(self.error[1])


SHARD = TypeAdapter(Shard)
REPLY = TypeAdapter(Reply)


class StageActor:
    def __init__(self, stage: Stage, setup: Setup, turn: Turn, tracker: Any) -> None:
        self._stage = stage
        self._setup = setup
        self._turn = turn
        self._tracker = tracker
        self._worker: Worker | None = None
        self._until = turn.deadline

    def __call__(self, batch: dict[str, Any]) -> dict[str, list[str]]:
        replies = []
        for shard in map(SHARD.validate_json, batch["shard"]):
            try:
                reply = Reply(shard.id, self._run(shard) if time.time() < self._until else None)
            except LorakilnError as error:
                reply = Reply(shard.id, error=(error.kind, str(error)))
            replies.append(REPLY.dump_json(reply).decode())
        return {"reply": replies}

    def _run(self, shard: Shard) -> StageResult:
        worker = self._worker or self._load(shard)
        advance, started = self._progress(shard), time.time()
        if self._begin(f"shard {shard.id}") <= ATTEMPTS_TOGETHER:
            outcomes = worker(shard.tasks, advance, self._until)
        else:
            outcomes = [each for task in shard.tasks for each in self._alone(worker, task, advance)]
        return StageResult(self._stage.name, outcomes, started, time.time())

    def _load(self, shard: Shard) -> Worker:
        """Here and not in __init__, so that a crash in loading is counted too."""
        if self._begin(loading := f"loading for {shard.id}") > ATTEMPTS_TOGETHER + 1:
            raise ConfigError(
                f"the {self._stage.name} workers keep dying as they load their model, most likely "
                "for lack of memory; run fewer at once, or use a smaller model"
            )
        self._worker = self._stage.worker()(self._setup)
        ray.get(self._tracker.end.remote(loading))
        self._until = min(self._until, time.time() + self._turn.seconds)
        return self._worker

    def _alone(self, worker: Worker, task: Task, advance: Advance) -> list[Outcome]:
        if self._begin(task.key) > 1:
            error = "it kills its worker even on its own, most likely for lack of memory"
            advance(1)
            return [Outcome(task.key, error=error)]
        outcomes = worker([task], advance, self._until) if time.time() < self._turn.deadline else []
        ray.get(self._tracker.end.remote(task.key))
        return outcomes

    def _begin(self, what: str) -> int:
        return ray.get(self._tracker.begin.remote(what))

    def _progress(self, shard: Shard) -> Advance:
        done = reported = 0.0

        def advance(tasks: float) -> None:
            nonlocal done, reported
            done = min(done + tasks, len(shard.tasks))
            if time.time() - reported > _REPORT_SECONDS or done == len(shard.tasks):
                self._tracker.report.remote(shard.id, done)
                reported = time.time()

        advance(0)
        return advance
