"""Augments and trains: side by side where the cluster has room for both, and else by turns."""

import math
import time
from collections.abc import Iterator
from itertools import islice

from lorakiln.pipelines.runner import Runner
from lorakiln.pipelines.sizing import CPU_SHARD
from lorakiln.pipelines.stages import TRAIN, Flow, StageResult, Turn, augmenting
from lorakiln.schemas.snapshot import Pace
from lorakiln.schemas.work import Setup, Task

FLOW_TASKS = 200_000
"""Ray Data makes an object of each shard before it starts."""


class Backlog:
    def __init__(self, runner: Runner, setup: Setup, augment: list[Task], train: list[str]) -> None:
        self._runner = runner
        self._setup = setup
        self._augment = augmenting(setup)
        self._unaugmented = {task.key: task for task in augment}
        self._untrained = dict.fromkeys(train)

    def check_room(self) -> None:
        """Raises if the cluster can never supply a stage that has work."""
        for stage, keys in ((self._augment, self._unaugmented), (TRAIN, self._untrained)):
            if keys:
                self._runner.have_room([stage], self._setup, len(keys))

    def work_off(self, deadline: float, pace: Pace) -> Iterator[StageResult]:
        share = pace.augment / (pace.augment + pace.train) if pace.augment and pace.train else 0.5
        while (self._unaugmented or self._untrained) and (left := deadline - time.time()) > 0:
            if self._can_stream():
                tasks = [
                    self._unaugmented[key] for key in self._untrained if key in self._unaugmented
                ]
                stages, turn = (self._augment, TRAIN), Turn(deadline=deadline)
                yield from self._run(Flow(stages, tasks[:FLOW_TASKS], turn, self._ready()))
                continue
            # Before a deadline, what is augmented already is the quickest way to more adapters.
            if deadline == math.inf or not self._ready():
                turn = Turn(share * min(left, self._setup.config.resources.publish_every), deadline)
                tasks = list(islice(self._unaugmented.values(), FLOW_TASKS))
                yield from self._run(Flow((self._augment,), tasks, turn))
            yield from self._run(Flow((TRAIN,), self._ready(), Turn(deadline=deadline)))

    def _can_stream(self) -> bool:
        """With one shard for each stage, one would only wait for the other."""
        count = len(self._untrained.keys() & self._unaugmented.keys())
        stages = (self._augment, TRAIN)
        least = self._setup.config.resources.shard_size or CPU_SHARD
        return count > least and self._runner.have_room(stages, self._setup, count)

    def _ready(self) -> list[Task]:
        keys = (key for key in self._untrained if key not in self._unaugmented)
        return list(map(Task, islice(keys, FLOW_TASKS)))

    def _run(self, flow: Flow) -> Iterator[StageResult]:
        for result in self._runner.run(flow, self._setup):
            for outcome in result.outcomes:
                self._unaugmented.pop(outcome.key, None)
                if outcome.error or result.stage == TRAIN.name:
                    self._untrained.pop(outcome.key, None)
            yield result
