"""Augments and trains by turns, so that adapters are ready long before the last augmentation."""

import math
import time
from collections.abc import Iterator

from lorakiln.pipelines import stages
from lorakiln.pipelines.runner import Runner
from lorakiln.pipelines.stages import StageResult, Turn
from lorakiln.schemas.snapshot import Pace
from lorakiln.schemas.work import Setup, Task


def bake_passages(
    runner: Runner, setup: Setup, augment: list[Task], train: list[str], deadline: float, pace: Pace
) -> Iterator[StageResult]:
    stage = stages.AUGMENT_REMOTELY if setup.config.augment.endpoint else stages.AUGMENT
    share = pace.augment / (pace.augment + pace.train) if pace.augment and pace.train else 0.5
    unaugmented, untrained = {task.key: task for task in augment}, dict.fromkeys(train)
    while (unaugmented or untrained) and (left := deadline - time.time()) > 0:
        # Before a deadline, what is augmented already is the quickest way to more adapters.
        if deadline == math.inf or untrained.keys() <= unaugmented.keys():
            turn = Turn(share * min(left, setup.config.resources.publish_every), deadline)
            for result in runner.run(stage, setup, list(unaugmented.values()), turn):
                for outcome in result.outcomes:
                    del unaugmented[outcome.key]
                    if outcome.error:
                        untrained.pop(outcome.key, None)
                yield result
        ready = [Task(key) for key in untrained if key not in unaugmented]
        for result in runner.run(stages.TRAIN, setup, ready, Turn(deadline=deadline)):
            for outcome in result.outcomes:
                del untrained[outcome.key]
            yield result
