"""Runs one flow of stages after another. Ray starts with the first that has anything to do."""

import time
from collections.abc import Generator, Iterator, Sequence
from contextlib import ExitStack
from types import TracebackType
from typing import TYPE_CHECKING, Self

from lorakiln.pipelines.stages import Flow, Stage, StageResult
from lorakiln.progress import StageProgress
from lorakiln.schemas.work import Setup

if TYPE_CHECKING:
    from lorakiln.pipelines.pools import Pools


class Runner:
    def __init__(self, progress: bool, writer: str) -> None:
        """`writer` is the token of the lease, by which workers know that they see the store."""
        self._progress = progress
        self._writer = writer
        self._stack = ExitStack()
        self._pools: Pools | None = None
        self._running: Generator[StageResult] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        trace: TracebackType | None,
    ) -> None:
        self._stack.callback(self._stop)
        self._stack.__exit__(kind, error, trace)

    def have_room(self, stages: Sequence[Stage], setup: Setup, tasks: int) -> bool:
        return self._opened(setup).have_room(stages, setup, tasks)

    def run(self, flow: Flow, setup: Setup) -> Iterator[StageResult]:
        """Yields each shard's results as they come. A flow that was left unfinished is stopped."""
        self._stop()
        if not flow.size or time.time() >= flow.turn.deadline:
            return iter(())
        self._running = self._run(flow, setup)
        return self._running

    def _run(self, flow: Flow, setup: Setup) -> Generator[StageResult]:
        total = len(flow.tasks) + flow.size * (len(flow.stages) - 1)
        with StageProgress(flow.label, total, self._progress) as progress:
            yield from self._opened(setup).run(flow, setup, progress)

    def _opened(self, setup: Setup) -> "Pools":
        if self._pools is None:
            from lorakiln.pipelines.pools import open_pools

            address = setup.config.resources.cluster
            self._pools = self._stack.enter_context(open_pools(address, self._writer))
        return self._pools

    def _stop(self) -> None:
        if self._running:
            self._running.close()
