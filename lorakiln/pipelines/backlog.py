"""Augments and trains: side by side where the cluster has room for both, and else in turn."""

import gc
import math
import time
from collections.abc import Iterator
from itertools import islice

from lorakiln.corpus.scratch import batches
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

MAX_RUN_TASKS = 100_000
"""A run's tasks are in the driver's memory, and each run loads its models anew."""
FEW_PASSAGES = 8


class Backlog:
    def __init__(self, runner: StageRunner, builder: SnapshotBuilder, has_log: bool) -> None:
        self._in_order = has_log and builder.context.deadline < math.inf
        """Says that no unit may be trained ahead of its turn because it is augmented already."""
        self._runner = runner
        self._builder = builder
        self._context = builder.context
        self._augment = augmenting(builder.context)
        self._unaugmented = builder.unaugmented
        self._untrained = builder.untrained
        """The builder takes tasks out of these as it is given their results."""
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
                stages, budget = (self._augment, TRAIN), TimeBudget(deadline=deadline)
                yield from self._run(
                    StageRun(stages, self._first(self._waiting()), budget, self._ready())
                )
                continue
            # Before a deadline, what is augmented already is the quickest way to more adapters.
            if deadline == math.inf or not self._ready():
                interval = self._context.config.resources.publish_every
                budget = TimeBudget(share * min(left, interval), deadline)
                yield from self._run(StageRun((self._augment,), self._first(MAX_RUN_TASKS), budget))
            yield from self._run(
                StageRun((self._train,), self._ready(), TimeBudget(deadline=deadline))
            )

    def _can_stream(self) -> bool:
        """Returns whether both stages should run at once. With one shard, one would only wait."""
        count = self._waiting()
        stages = (self._augment, TRAIN)
        least = self._context.config.resources.shard_size or CPU_SHARD
        executor = self._runner.executor
        return (
            self._scope == "passage"
            and count > least
            and not (self._in_order and len(self._untrained) > count + len(self._ready()))
            and executor(self._context).have_room(stages, self._context, count)
        )

    def _waiting(self) -> int:
        """Counts the passages that are to be augmented and then trained."""
        repairs = self._unaugmented.having(self._builder.plan.work.repairs)
        return len(self._unaugmented) - len(repairs)

    def _first(self, count: int) -> list[Task]:
        return list(islice(self._builder.augment_tasks(), min(count, MAX_RUN_TASKS)))

    def _ready(self) -> list[Task]:
        """Returns the units whose passages are all augmented."""
        most = len(self._untrained) - (self._waiting() if self._scope == "passage" else 0)
        return list(islice(self._augmented(), min(most, MAX_RUN_TASKS)))

    def _augmented(self) -> Iterator[Task]:
        for units in batches(self._untrained.items()):
            waiting = self._unaugmented.having(key for _, unit in units for key in unit.passages)
            for key, unit in units:
                if waiting.isdisjoint(unit.passages):
                    yield Unit(key, unit.passages).task
                elif self._in_order:
                    return

    def _run(self, run: StageRun) -> Iterator[StageResult]:
        yield from self._runner.run(run, self._context)
        if run.size >= MAX_RUN_TASKS:
            gc.collect()  # Ray's dataset is in a cycle, and holds its shards in the object store
