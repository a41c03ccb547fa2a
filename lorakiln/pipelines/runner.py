"""Runs stages one after another. Ray starts with the first that has anything to do."""

from contextlib import ExitStack
from typing import TYPE_CHECKING

from lorakiln.pipelines.stages import Stage, StageResult
from lorakiln.progress import stage_progress
from lorakiln.schemas.work import Setup, Task

if TYPE_CHECKING:
    from lorakiln.pipelines.pools import Pools


class Runner:
    def __init__(self, progress: bool) -> None:
        self._progress = progress
        self._stack = ExitStack()
        self._pools: Pools | None = None

    def run(self, stage: Stage, setup: Setup, tasks: list[Task]) -> StageResult:
        if not tasks:
            return StageResult([])
        with stage_progress(stage.label, len(tasks), self._progress) as show:
            if self._pools is None:
                from lorakiln.pipelines.pools import open_pools

                self._pools = self._stack.enter_context(open_pools(setup.config.resources.cluster))
            return self._pools.run(stage, setup, tasks, show)

    def close(self) -> None:
        self._pools = None
        self._stack.close()
