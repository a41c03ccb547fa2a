"""The Ray side of a stage: an actor that wraps a worker, and one that counts for all of them."""

import time
from collections import Counter
from dataclasses import dataclass
from typing import Any

import ray
from pydantic import TypeAdapter

from lorakiln.pipelines.stages import Stage, StageResult
from lorakiln.schemas.errors import LorakilnError
from lorakiln.schemas.work import Outcome, Setup, Task, Worker

MAX_ATTEMPTS = 3
_REPORT_SECONDS = 0.5


@dataclass(frozen=True)
class Shard:
    id: str
    tasks: list[Task]


@dataclass(frozen=True)
class ShardFailure:
    """An error that ends the run. Raised in the actor, it would arrive under a wall of logs."""

    kind: str
    message: str

    def error(self) -> LorakilnError:
        kinds = {error.kind: error for error in LorakilnError.__subclasses__()}
        return kinds.get(self.kind, LorakilnError)(self.message)


SHARD = TypeAdapter(Shard)
REPLY: TypeAdapter[StageResult | ShardFailure] = TypeAdapter(StageResult | ShardFailure)


class Tracker:
    """Progress from inside shards, and how often each shard has been started."""

    def __init__(self) -> None:
        self._attempts: Counter[str] = Counter()
        self._done: dict[str, float] = {}

    def begin(self, shard: str) -> int:
        self._attempts[shard] += 1
        return self._attempts[shard]

    def report(self, shard: str, done: float) -> None:
        self._done[shard] = done

    def done(self) -> float | None:
        """None until a worker has loaded its model."""
        return sum(self._done.values()) if self._done else None

    def reset(self) -> None:
        self._attempts.clear()
        self._done.clear()


class StageActor:
    def __init__(self, stage: Stage, setup: Setup, tracker: Any) -> None:
        self._stage = stage
        self._setup = setup
        self._tracker = tracker
        self._worker: Worker | None = None

    def __call__(self, batch: dict[str, Any]) -> dict[str, list[str]]:
        replies = []
        for shard in map(SHARD.validate_json, batch["shard"]):
            reply: StageResult | ShardFailure
            try:
                reply = self._run(shard)
            except LorakilnError as error:
                reply = ShardFailure(error.kind, str(error))
            replies.append(REPLY.dump_json(reply).decode())
        return {"reply": replies}

    def _run(self, shard: Shard) -> StageResult:
        # Ray Data retries a shard that kills its actor without limit.
        if ray.get(self._tracker.begin.remote(shard.id)) > MAX_ATTEMPTS:
            error = f"its worker died {MAX_ATTEMPTS} times, most likely for lack of memory"
            now = time.time()
            return StageResult([Outcome(task.key, error=error) for task in shard.tasks], now, now)
        # Loaded here and not in __init__, so that a crash in loading is counted too.
        self._worker = self._worker or self._stage.worker()(self._setup)
        done = reported = 0.0

        def advance(tasks: float) -> None:
            nonlocal done, reported
            done = min(done + tasks, len(shard.tasks))
            if time.time() - reported > _REPORT_SECONDS or done == len(shard.tasks):
                self._tracker.report.remote(shard.id, done)
                reported = time.time()

        started = time.time()
        advance(0)
        return StageResult(self._worker(shard.tasks, advance), started, time.time())
