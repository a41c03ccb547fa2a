"""Runs stages one after another. Ray starts with the first that has anything to do."""

import time
from collections.abc import Generator, Iterator
from contextlib import ExitStack
from typing import TYPE_CHECKING

from lorakiln.pipelines.stages import UNLIMITED, Stage, StageResult, Turn
from lorakiln.progress import stage_progress
from lorakiln.schemas.work import Setup, Task

if TYPE_CHECKING:
    from lorakiln.pipelines.pools import Pools


class Runner:
    def __init__(self, progress: bool) -> None:
        self._progress = progress
        self._stack = ExitStack()
        self._pools: Pools | None = None
        self._running: Generator[StageResult] | None = None

    def run(
        self, stage: Stage, setup: Setup, tasks: list[Task], turn: Turn = UNLIMITED
    ) -> Iterator[StageResult]:
        """Yields each shard's result as it comes. A stage that was left unfinished is stopped."""
        self._stop()
        if not tasks or time.time() >= turn.deadline:
            return iter(())
        self._running = self._run(stage, setup, tasks, turn)
        return self._running

    def close(self) -> None:
        with self._stack:
            self._stop()
            self._pools = None

    def _run(
        self, stage: Stage, setup: Setup, tasks: list[Task], turn: Turn
    ) -> Generator[StageResult]:
        with stage_progress(stage.label, len(tasks), self._progress) as show:
            self._pools = self._pools or self._open(setup)
            yield from self._pools.run(stage, setup, tasks, turn, show)

    def _open(self, setup: Setup) -> "Pools":
        from lorakiln.pipelines.pools import open_pools

        return self._stack.enter_context(open_pools(setup.config.resources.cluster))

    def _stop(self) -> None:
        if self._running:
            self._running.close()
