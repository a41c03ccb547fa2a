"""Runs stages on Ray Data: shards of tasks flow through a pool of actors for each."""

import logging
import time
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import wait
from contextlib import ExitStack, contextmanager
from functools import partial

import ray
from ray.util.metrics import Counter
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from lorakiln.corpus.pieces import ReadingRecipe
from lorakiln.pipelines.executor import Stage, StageResult, StageRun
from lorakiln.pipelines.ray.cluster import Connection, cluster_nodes, connected, quieted
from lorakiln.pipelines.ray.preload import preload
from lorakiln.pipelines.ray.resources import ActorPool, fit_together, size_pool
from lorakiln.pipelines.ray.services import without_data_actors
from lorakiln.pipelines.ray.tracker import Tracker, TrackerUpdate
from lorakiln.progress import StageProgress, doing
from lorakiln.schemas.errors import ConfigError, UnavailableError
from lorakiln.schemas.work import MAX_RANKS, StageContext

log = logging.getLogger(__name__)

_WAITING = "waiting for a worker"
_POLL_SECONDS = 1
_WARN_AFTER_SECONDS = 120
_METRICS = {
    "tasks": "Passages finished; for embed, parts.",
    "failures": "Passages that failed.",
    "tokens": "Tokens generated or trained on.",
    "actor_seconds": "Time that actors spent on shards.",
}
"""The driver counts them, since it outlives the actors."""


class RayExecutor(ExitStack):
    """Implements `Executor` on Ray. `writer` is the lease's token, which workers must see."""

    def __init__(self, connection: Connection, writer: str) -> None:
        super().__init__()
        self._connection = connection
        self._has_data = False
        self._writer = writer
        here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
        self._tracker = ray.remote(num_cpus=0, scheduling_strategy=here)(Tracker).remote()
        self._counters = {
            name: Counter(f"lorakiln_{name}", description, tag_keys=("stage",))
            for name, description in _METRICS.items()
        }
        self._once_placeable: set[Stage] = set()

    def have_room(self, stages: Sequence[Stage], context: StageContext, tasks: int) -> bool:
        pools = self._sized(stages, context, tasks)
        return fit_together(cluster_nodes().possible, pools)

    def run(
        self, run: StageRun, context: StageContext, progress: StageProgress
    ) -> Iterator[StageResult]:
        """Yields each shard's result. Ends early if the cluster loses the room for its pools."""
        self._tracker.reset.remote()
        with doing(_WAITING) as self._say:
            is_parallel = run.stages[0].data_parallel
            yield from (self._run_data_parallel if is_parallel else self._run_shards)(
                run, context, progress
            )

    def _run_shards(
        self, run: StageRun, context: StageContext, progress: StageProgress
    ) -> Iterator[StageResult]:
        pools = self._sized(run.stages, context, run.size)
        done, quiet_since = 0, time.monotonic()
        self._start_data(pools)
        from lorakiln.pipelines.ray.datasets import dataset_of, executing

        given = (run, pools, context, self._tracker, self._writer, self._connection.variables)
        with quieted("ray.data"), executing(dataset_of(*given)) as execution:
            while True:
                ended = bool(wait([execution], _POLL_SECONDS).done)
                update = self._update(progress)
                done += sum(len(result.outcomes) for result in update.results)
                yield from update.results
                if update.error:
                    raise update.error
                nodes = cluster_nodes()
                if ended:
                    execution.result()
                    break
                if update.results or update.busy_nodes & nodes.alive.keys():
                    quiet_since = time.monotonic()
                elif update.out_of_time or time.time() >= run.budget.deadline:
                    break  # the other shards would only be passed over, one by one
                elif not fit_together(nodes.possible, pools):
                    break  # one pool would wait for ever for the place that the other holds
                elif time.monotonic() - quiet_since > _WARN_AFTER_SECONDS:
                    log.warning("still waiting for workers; `ray status` says why")
                    quiet_since = time.monotonic()
        progress.show(done)

    def read(
        self, recipe: ReadingRecipe, shards: list[bytes], actors: int | None
    ) -> Generator[bytes]:
        self._start_data()
        from lorakiln.pipelines.ray.reading import read_shards

        return read_shards(recipe, shards, actors, self._connection.variables)

    def _run_data_parallel(
        self, run: StageRun, context: StageContext, progress: StageProgress
    ) -> Iterator[StageResult]:
        from lorakiln.pipelines.ray.actors import as_rank
        from lorakiln.pipelines.ray.train import run_ranks

        (pool,) = self._sized(run.stages, context, MAX_RANKS)
        work = partial(as_rank, run, context, self._tracker, self._writer)
        results: list[StageResult] = []

        def poll() -> None:
            results.extend(self._update(progress).results)

        run_ranks(work, pool, self._connection, "training", poll)
        poll()
        yield from results[-1:]  # a group that was started again has found its own adapter

    def _update(self, progress: StageProgress) -> TrackerUpdate:
        update: TrackerUpdate = ray.get(self._tracker.update.remote())
        for stage, device in update.devices:
            progress.runs_on(stage, str(device))
        for warning in update.warnings:
            log.warning("replacing the %s", warning)
        is_idle = not update.busy_nodes and update.done is None
        self._say(next(iter(update.activities), _WAITING if is_idle else ""))
        progress.show(update.done)
        for result in update.results:
            self._count(result)
        return update

    def _count(self, result: StageResult) -> None:
        failures = sum(bool(outcome.error) for outcome in result.outcomes)
        amounts = {
            "tasks": len(result.outcomes) - failures,
            "failures": failures,
            "tokens": sum(outcome.tokens for outcome in result.outcomes),
            "actor_seconds": result.finished - result.started,
        }
        for name, amount in amounts.items():
            if amount > 0:  # Ray refuses to add nothing
                self._counters[name].inc(amount, {"stage": result.stage})

    def _start_data(self, pools: Sequence[ActorPool] = ()) -> None:
        """Imports Ray Data, which is slow, and has a lone stage's process do so meanwhile."""
        if self._has_data:
            return
        self._has_data = True
        if len(pools) == 1 and (pool := pools[0]).is_one_process:
            environment = {"env_vars": self._connection.variables | pool.variables}
            ray.remote(num_cpus=pool.cpus, runtime_env=environment)(preload).remote()
        if self._connection.is_embedded:
            self.enter_context(without_data_actors())

    def _sized(self, stages: Sequence[Stage], context: StageContext, tasks: int) -> list[ActorPool]:
        nodes = cluster_nodes().possible
        try:
            pools = [size_pool(nodes, stage, context.config.resources, tasks) for stage in stages]
        except ConfigError as error:
            if self._once_placeable.issuperset(stages):
                raise UnavailableError(f"the cluster has lost its workers: {error}") from error
            raise
        self._once_placeable.update(stages)
        return pools


@contextmanager
def ray_executor(address: str | None, writer: str) -> Iterator[RayExecutor]:
    with connected(address) as connection, RayExecutor(connection, writer) as executor:
        yield executor
