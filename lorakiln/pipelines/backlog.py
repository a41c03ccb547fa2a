"""Augments and trains: side by side where the cluster has room for both, and else in turn."""

import math
import time
from collections.abc import Iterator
from itertools import islice, takewhile

from lorakiln.pipelines.builder import SnapshotBuilder
from lorakiln.pipelines.executor import (
    CHECK,
    TRAIN,
    TRAIN_TOGETHER,
    StageResult,
    StageRun,
    StageRunner,
    TimeBudget,
    augmenting,
)
from lorakiln.pipelines.ray.resources import CPU_SHARD
from lorakiln.schemas.snapshot import Snapshot
from lorakiln.schemas.work import Task, Unit

MAX_RUN_TASKS = 200_000
"""Ray Data makes an object of each shard before it starts."""
FEW_PASSAGES = 8


class Backlog:
    def __init__(self, runner: StageRunner, builder: SnapshotBuilder, has_log: bool) -> None:
        self._in_order = has_log and builder.context.deadline < math.inf
        """Says that no unit may be trained ahead of its turn because it is augmented already."""
        self._runner = runner
        self._builder = builder
        self._context = builder.context
        self._augment = augmenting(builder.context)
        self._unaugmented = {task.key: task for task in builder.augment_tasks()}
        self._untrained = builder.untrained
        """The builder takes units out of this as it is given their results."""
        self._scope = builder.context.config.train.scope
        self._train = TRAIN_TOGETHER if self._scope == "corpus" else TRAIN

    def check_room(self) -> None:
        """Raises if the cluster can never supply a stage that has work."""
        for stage, keys in ((self._augment, self._unaugmented), (TRAIN, self._untrained)):
            if keys and time.time() < self._context.deadline:
                self._runner.executor(self._context).have_room([stage], self._context, len(keys))

    def check_base(self, last: Snapshot | None) -> None:
        """Raises if a base model that is new to the store can't be trained.

        Each trainer checks that as it starts, which is soon enough if there is little to augment.
        """
        base = self._context.fingerprints.base
        is_proven = last and last.baked and last.fingerprints.base == base
        if len(self._unaugmented) > FEW_PASSAGES and not is_proven:
            run = StageRun((CHECK,), [Task(base)], TimeBudget(deadline=self._context.deadline))
            list(self._runner.run(run, self._context))

    def run(self) -> Iterator[StageResult]:
        """Yields the results of both stages, until no passage is left or the deadline has come."""
        pace, deadline = self._builder.pace(), self._context.deadline
        share = pace.augment / (pace.augment + pace.train) if pace.augment and pace.train else 0.5
        while (self._unaugmented or self._untrained) and (left := deadline - time.time()) > 0:
            if self._can_stream():
                tasks = list(filter(None, map(self._unaugmented.get, self._untrained)))
                stages, budget = (self._augment, TRAIN), TimeBudget(deadline=deadline)
                yield from self._run(StageRun(stages, tasks[:MAX_RUN_TASKS], budget, self._ready()))
                continue
            # Before a deadline, what is augmented already is the quickest way to more adapters.
            if deadline == math.inf or not self._ready():
                interval = self._context.config.resources.publish_every
                budget = TimeBudget(share * min(left, interval), deadline)
                tasks = list(islice(self._unaugmented.values(), MAX_RUN_TASKS))
                yield from self._run(StageRun((self._augment,), tasks, budget))
            yield from self._run(
                StageRun((self._train,), self._ready(), TimeBudget(deadline=deadline))
            )

    def _can_stream(self) -> bool:
        """Returns whether both stages should run at once. With one shard, one would only wait."""
        count = len(self._untrained.keys() & self._unaugmented.keys())
        stages = (self._augment, TRAIN)
        least = self._context.config.resources.shard_size or CPU_SHARD
        executor = self._runner.executor
        return (
            self._scope == "passage"
            and count > least
            and not (self._in_order and len(self._untrained) > count + len(self._ready()))
            and executor(self._context).have_room(stages, self._context, count)
        )

    def _ready(self) -> list[Task]:
        def is_augmented(unit: Unit) -> bool:
            return self._unaugmented.keys().isdisjoint(unit.passages)

        units = (takewhile if self._in_order else filter)(is_augmented, self._untrained.values())
        return [unit.task for unit in islice(units, MAX_RUN_TASKS)]

    def _run(self, run: StageRun) -> Iterator[StageResult]:
        for result in self._runner.run(run, self._context):
            for outcome in result.outcomes:
                self._unaugmented.pop(outcome.key, None)
            yield result
