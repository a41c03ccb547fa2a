"""Runs stages on Ray Data: shards of tasks flow through a pool of actors for each."""

import logging
import math
import threading
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, wait
from contextlib import contextmanager
from typing import Any

import ray
import ray.data
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from lorakiln.objects.access import shared_variables
from lorakiln.pipelines.actors import SHARD, Shard, StageActor
from lorakiln.pipelines.cluster import connected, quieted
from lorakiln.pipelines.metrics import Metrics
from lorakiln.pipelines.nodes import cluster_nodes
from lorakiln.pipelines.sizing import Pool, fit_together, size_pool
from lorakiln.pipelines.stages import Flow, Stage, StageResult
from lorakiln.pipelines.tracker import News, Tracker
from lorakiln.schemas.errors import ConfigError, UnavailableError, brief
from lorakiln.schemas.work import Setup

log = logging.getLogger(__name__)

_POLL_SECONDS = 0.25
_PATIENCE_SECONDS = 120


class Pools:
    def __init__(self, environment: dict[str, str], writer: str) -> None:
        self._environment = environment | shared_variables()
        self._writer = writer
        here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
        self._tracker = ray.remote(num_cpus=0, scheduling_strategy=here)(Tracker).remote()
        self._metrics = Metrics()
        self._had_room: set[Stage] = set()

    def have_room(self, stages: Sequence[Stage], setup: Setup, tasks: int) -> bool:
        """For all of them at once. Raises if there is none for one of them alone."""
        return fit_together(cluster_nodes().possible, self._sized(stages, setup, tasks))

    def run(self, flow: Flow, setup: Setup, show: Callable[[float], None]) -> Iterator[StageResult]:
        """Ends early if the cluster loses the room for its pools."""
        pools = self._sized(flow.stages, setup, flow.size)
        ray.get(self._tracker.reset.remote())
        done, quiet_since = 0, time.monotonic()
        with _executing(self._dataset(flow, pools, setup)) as execution:
            while True:
                ended = bool(wait([execution], _POLL_SECONDS).done)
                news: News = ray.get(self._tracker.news.remote())
                if news.done is not None:
                    show(news.done)
                for result in news.results:
                    done += len(result.outcomes)
                    self._metrics.count(result)
                    yield result
                if news.error:
                    raise news.error
                nodes = cluster_nodes()
                if ended:
                    execution.result()
                    break
                if news.results or news.busy_nodes & nodes.alive.keys():
                    quiet_since = time.monotonic()
                elif news.turn_is_over or time.time() >= flow.turn.deadline:
                    break  # the other shards would only be passed over, one by one
                elif not fit_together(nodes.possible, pools):
                    break  # one pool would wait for ever for the place that the other holds
                elif time.monotonic() - quiet_since > _PATIENCE_SECONDS:
                    log.warning("still waiting for workers; `ray status` says why")
                    quiet_since = time.monotonic()
        show(done)

    def _sized(self, stages: Sequence[Stage], setup: Setup, tasks: int) -> list[Pool]:
        nodes = cluster_nodes().possible
        try:
            pools = [size_pool(nodes, stage, setup.config.resources, tasks) for stage in stages]
        except ConfigError as error:
            if self._had_room.issuperset(stages):
                raise UnavailableError(f"the cluster has lost its workers: {error}") from error
            raise
        self._had_room.update(stages)
        return pools

    def _dataset(self, flow: Flow, pools: list[Pool], setup: Setup) -> Any:
        shards = _shards(flow, max(pool.most for pool in pools), setup.config.resources.shard_size)
        rows = [{"shard": SHARD.dump_json(shard).decode()} for shard in shards]
        dataset = ray.data.from_items(rows, override_num_blocks=len(rows))
        dataset.context.enable_progress_bars = False
        # An actor takes one shard at a time, so a pool grows as soon as all of its are busy.
        dataset.context.autoscaling_config.actor_pool_util_upscaling_threshold = 1.0
        alive = cluster_nodes().alive.values()
        for stage, pool in zip(flow.stages, pools, strict=True):
            # Pools that share the cluster begin small, and grow with their queues.
            room = min(pool.most, sum(map(pool.places, alive))) if len(pools) == 1 else 0
            dataset = dataset.map_batches(
                type(f"{stage.name.title()}StageActor", (StageActor,), {}),
                fn_constructor_args=(stage, setup, flow.turn, self._tracker, self._writer),
                compute=ray.data.ActorPoolStrategy(
                    min_size=pool.fewest,
                    max_size=pool.most,
                    initial_size=max(pool.fewest, int(room)),
                    max_tasks_in_flight_per_actor=1,
                ),
                batch_size=1,
                num_cpus=pool.cpus,
                num_gpus=pool.gpus,
                runtime_env={"env_vars": self._environment},
            )
        return dataset


@contextmanager
def open_pools(address: str | None, writer: str) -> Iterator[Pools]:
    with quieted("ray.data"), connected(address) as environment:
        try:
            yield Pools(environment, writer)
        except ray.exceptions.ActorUnschedulableError as error:
            raise ConfigError(f"the cluster can't supply the workers: {brief(error)}") from error
        except ray.exceptions.RayError as error:
            cause = str(error).strip().splitlines()[-1]
            if "ModuleNotFoundError" in str(error):
                raise ConfigError(
                    f"the cluster's nodes need lorakiln installed: {cause}"
                ) from error
            if isinstance(error, ray.exceptions.RayTaskError):
                raise
            raise UnavailableError(f"Ray failed: {brief(error)}; finished work is kept") from error


def _shards(flow: Flow, actors: int, size: int) -> list[Shard]:
    """A multiple of the pool's size, so that no actor idles through the last round."""
    tasks, waived = [*flow.waived, *flow.tasks], len(flow.waived)
    count = min(actors * math.ceil(len(tasks) / (actors * size)), len(tasks))
    bounds = [(n * len(tasks) // count, (n + 1) * len(tasks) // count) for n in range(count)]
    return [
        Shard(uuid.uuid4().hex, tasks[max(start, waived) : end], tasks[start : min(end, waived)])
        for start, end in bounds
    ]


@contextmanager
def _executing(dataset: Any) -> Iterator[Future[None]]:
    """In a thread, so that the driver can publish meanwhile, and stop it when it is stuck."""
    execution: Future[None] = Future()
    executor = dataset._create_executor()  # Ray has no public way to stop a dataset
    dataset._create_executor = lambda: executor

    def drain() -> None:
        try:
            for _ in dataset.iter_internal_ref_bundles():
                pass
            execution.set_result(None)
        except BaseException as error:
            execution.set_exception(error)

    threading.Thread(target=drain, daemon=True).start()
    try:
        yield execution
    finally:
        for _ in range(40):  # one that hasn't started yet can't be stopped yet
            executor.shutdown(force=True)
            if wait([execution], _POLL_SECONDS).done:
                break
