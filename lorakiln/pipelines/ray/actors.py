"""The Ray side of a stage: an actor that wraps a worker, and survives what kills it."""

import gc
import os
import socket
import time
from dataclasses import dataclass
from functools import partial
from typing import Any

import ray
from pydantic import TypeAdapter

from lorakiln.models.device_errors import DeviceError, as_unavailable
from lorakiln.pipelines.executor import INDEX, Stage, StageResult, StageRun, TimeBudget
from lorakiln.pipelines.ray.preload import collect_seldom
from lorakiln.progress import doing, listening
from lorakiln.schemas.errors import ConfigError, LorakilnError, StoreError, UnavailableError
from lorakiln.schemas.work import Advance, Outcome, StageContext, Task, Worker
from lorakiln.store.lease import is_leased_to
from lorakiln.store.store import Store

ATTEMPTS_TOGETHER = 2
"""A shard's tasks go one by one after it has killed this many actors. Ray would retry for ever."""
DEVICE_ERRORS = 3
"""This many device errors on one shard end the bake."""
_REPORT_SECONDS = 1


@dataclass(frozen=True)
class Shard:
    id: str
    tasks: list[Task]
    already_augmented: list[Task]
    """Tasks that the first stage has done before. They join in at the next."""


SHARD = TypeAdapter(Shard)


class StageActor:
    """Runs a worker. Results go to the tracker, and the next stage's tasks to Ray Data."""

    def __init__(
        self, stage: Stage, context: StageContext, budget: TimeBudget, tracker: Any, writer: str
    ) -> None:
        collect_seldom()
        self._stage = stage
        self._context = context
        self._budget = budget
        self._tracker = tracker
        self._writer = writer
        self._node = ray.get_runtime_context().get_node_id()
        self._worker: Worker | None = None
        self._until = budget.deadline
        self._attempts: list[str] = []
        """The attempts that the tracker counts for the shard in hand."""

    def __call__(self, batch: dict[str, Any]) -> dict[str, list[str]]:
        shards = [self._process(SHARD.validate_json(text)) for text in batch["shard"]]
        return {"shard": [SHARD.dump_json(shard).decode() for shard in shards]}

    def _process(self, shard: Shard) -> Shard:
        job, keys = f"{self._stage.name} {shard.id}", None
        self._attempts.clear()
        try:
            if shard.tasks and (keys := self._call_tracker("take", job, self._node)) is None:
                with listening(partial(self._tracker.doing.remote, job)):
                    result = self._run(job, shard.tasks) if time.time() < self._until else None
                keys = [each.key for each in result.outcomes if not each.error] if result else []
                self._call_tracker("finish", job, result, keys)
        except Exception as error:
            failure = as_unavailable(error) or error
            if isinstance(failure, DeviceError):
                failure = self._exit_or_give_up(job, failure)
            if not isinstance(failure, LorakilnError):
                raise
            self._call_tracker("fail", failure)  # raised here, it would arrive under a wall of logs
            self._until = 0
        return Shard(shard.id, [*shard.already_augmented, *map(Task, keys or [])], [])

    def _exit_or_give_up(self, job: str, error: DeviceError) -> UnavailableError:
        """Ends this process, which Ray then replaces. That death counts against no passage."""
        message = f"{self._stage.name} worker on {socket.gethostname()}: {error}"
        if self._call_tracker("device_failed", job, self._attempts, message) < DEVICE_ERRORS:
            os._exit(1)
        return UnavailableError(
            f"{DEVICE_ERRORS} workers in a row lost their GPU, last the {message}; finished work "
            "is kept, and no passage is quarantined for it"
        )

    def _begin(self, attempt: str) -> int:
        self._attempts.append(attempt)
        return self._call_tracker("begin", attempt)

    def _run(self, job: str, tasks: list[Task]) -> StageResult:
        worker = self._worker or self._load(job)
        advance, started = _progress(self._tracker, job, len(tasks)), time.time()
        # A node that is lost is no fault of the shard's.
        if self._begin(f"{job} on {self._node}") <= ATTEMPTS_TOGETHER:
            outcomes = worker(tasks, advance, self._until)
        else:
            outcomes = [each for task in tasks for each in self._alone(worker, task, advance)]
        name = self._stage.name
        return StageResult(name, outcomes, started, time.time(), worker.device, self._node)

    def _load(self, job: str) -> Worker:
        """Loads the worker. It is not in __init__, so that a crash in loading is counted too."""
        loading = f"loading for {job} on {self._node}"
        if self._begin(loading) > ATTEMPTS_TOGETHER + 1:
            raise UnavailableError(
                f"the {self._stage.name} workers keep dying as they load their model, most likely "
                "for lack of memory; run fewer at once, or use a smaller model"
            )
        _check_store(self._context, self._writer)
        # The indexer must not import torch, and an endpoint's client has no use for it.
        if self._context.gpus and self._stage.computes and self._stage != INDEX:
            from lorakiln.models.hardware import require_gpu

            require_gpu(self._stage.name)
        self._worker = _loaded(self._stage, self._context)
        self._call_tracker("end", loading)
        self._call_tracker("loaded", self._stage.name, self._worker.device)
        self._until = min(self._until, time.time() + self._budget.seconds)
        return self._worker

    def _alone(self, worker: Worker, task: Task, advance: Advance) -> list[Outcome]:
        attempt = f"{self._stage.name} {task.key}"
        if self._begin(attempt) > 1:
            error = "it kills its worker even on its own, most likely for lack of memory"
            advance(1)
            return [Outcome(task.key, error=error)]
        outcomes = (
            worker([task], advance, self._until) if time.time() < self._budget.deadline else []
        )
        self._call_tracker("end", attempt)
        return outcomes

    def _call_tracker(self, method: str, *arguments: Any) -> Any:
        return ray.get(getattr(self._tracker, method).remote(*arguments))


def _loaded(stage: Stage, context: StageContext) -> Worker:
    with doing("loading libraries") as say:
        worker = stage.worker()
        say("loading the model")
        return worker(context)


def _check_store(context: StageContext, writer: str) -> None:
    worker = f"a worker on {socket.gethostname()}"
    try:
        seen = is_leased_to(Store(context.store), writer)
    except (StoreError, UnavailableError) as error:
        raise type(error)(f"{worker} can't use the store: {error}") from error
    if not seen:
        raise ConfigError(
            f"{worker} doesn't see this bake's lease in {context.store}; the store must "
            "be a bucket, or a path that all nodes share"
        )


def _progress(tracker: Any, job: str, tasks: int) -> Advance:
    done = reported = 0.0

    def advance(more: float) -> None:
        nonlocal done, reported
        done = min(done + more, tasks)
        if time.time() - reported > _REPORT_SECONDS or done == tasks:
            tracker.report.remote(job, done)
            reported = time.time()

    advance(0)
    return advance


def as_rank(run: StageRun, context: StageContext, tracker: Any, writer: str) -> None:
    """Runs a data-parallel stage's worker, in one of Ray Train's processes."""
    from lorakiln.training.data_parallel import place

    _check_store(context, writer)
    (stage,), node = run.stages, ray.get_runtime_context().get_node_id()
    with listening(partial(tracker.doing.remote, stage.name)):
        worker, started = _loaded(stage, context), time.time()
    tracker.loaded.remote(stage.name, worker.device)
    advance = _progress(tracker, stage.name, len(run.tasks))  # all ranks report the same
    outcomes = worker(run.tasks, advance, run.budget.deadline)
    if place()[0] == 0:
        tracker.report.remote(stage.name, len(outcomes))
        result = StageResult(stage.name, outcomes, started, time.time(), worker.device, node)
        ray.get(tracker.finish.remote(stage.name, result, []))


_resident: dict[str, StageActor] = {}


def as_lone_stage_task(batch: dict[str, Any], run_id: str, *arguments: Any) -> dict[str, list[str]]:
    """Runs a one-process stage as Ray tasks, whose process the next stage reuses with torch."""
    if run_id not in _resident:
        _resident.clear()
        gc.collect()  # the last stage's model
        gc.freeze()  # what is left stays, and needn't be searched again
        _resident[run_id] = StageActor(*arguments)
    return _resident[run_id](batch)
