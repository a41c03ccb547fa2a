"""A run of stages as a Ray dataset: shards of tasks, and a `map_batches` for each stage."""

import math
import sys
import uuid
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import ray.data

from lorakiln.pipelines.executor import INDEX, StageRun
from lorakiln.pipelines.ray.actors import SHARD, Shard, StageActor, as_lone_stage_task
from lorakiln.pipelines.ray.cluster import cluster_nodes, in_daemon_thread
from lorakiln.pipelines.ray.resources import ActorPool, shard_size
from lorakiln.schemas.work import StageContext

INDEXES_APART = sys.platform == "darwin"
"""There the OpenMP runtimes of FAISS and torch can crash a process that has loaded both."""


def dataset_of(
    run: StageRun,
    pools: list[ActorPool],
    context: StageContext,
    tracker: Any,
    writer: str,
    variables: dict[str, str],
) -> Any:
    size = shard_size(context.config.resources, pools)
    shards = _shards(run, max(pool.most for pool in pools), size)
    rows = [{"shard": SHARD.dump_json(shard).decode()} for shard in shards]
    dataset = ray.data.from_items(rows, override_num_blocks=len(rows))
    dataset.context.enable_progress_bars = False
    dataset.context.execution_no_progress_timeout_s = -1  # or a shard could take only 30 minutes
    # An actor takes one shard at a time, so a pool grows as soon as all of its are busy.
    dataset.context.autoscaling_config.actor_pool_util_upscaling_threshold = 1.0
    for stage, pool in zip(run.stages, pools, strict=True):
        arguments = (stage, replace(context, gpus=pool.gpus), run.budget, tracker, writer)
        # Other variables get the index a process of its own, which never loads torch.
        apart = {"LORAKILN_INDEXING": "1"} if stage is INDEX and INDEXES_APART else {}
        dataset = dataset.map_batches(
            **_mapping(stage.name, arguments, pool, alone=len(pools) == 1),
            batch_size=1,
            num_cpus=pool.cpus,
            num_gpus=pool.gpus,
            runtime_env={"env_vars": variables | pool.variables | apart},
        )
    return dataset


def _mapping(name: str, arguments: tuple[Any, ...], pool: ActorPool, alone: bool) -> dict[str, Any]:
    if alone and pool.is_one_process:
        compute = ray.data.TaskPoolStrategy(size=1)
        return {
            "fn": as_lone_stage_task,
            "fn_args": (uuid.uuid4().hex, *arguments),
            "compute": compute,
        }
    # Pools that share the cluster begin small, and grow with their queues.
    room = min(pool.most, sum(map(pool.places, cluster_nodes().alive.values()))) if alone else 0
    compute = ray.data.ActorPoolStrategy(
        min_size=pool.fewest,
        max_size=pool.most,
        initial_size=max(pool.fewest, int(room)),
        max_tasks_in_flight_per_actor=1,
    )
    actor = type(f"{name.title()}StageActor", (StageActor,), {})  # its name in Ray's dashboard
    return {"fn": actor, "fn_constructor_args": arguments, "compute": compute}


def _shards(run: StageRun, actors: int, size: int) -> list[Shard]:
    """Splits the tasks into a multiple of the pool's size, so that no actor idles at the end."""
    tasks, already_augmented = [*run.already_augmented, *run.tasks], len(run.already_augmented)
    count = min(actors * math.ceil(len(tasks) / (actors * size)), len(tasks))
    bounds = [(n * len(tasks) // count, (n + 1) * len(tasks) // count) for n in range(count)]
    return [
        Shard(
            uuid.uuid4().hex,
            tasks[max(start, already_augmented) : end],
            tasks[start : min(end, already_augmented)],
        )
        for start, end in bounds
    ]


@contextmanager
def executing(dataset: Any) -> Iterator[Future[object]]:
    """Executes the dataset in a thread, so that the driver can commit meanwhile, and stop it."""
    executor = dataset._create_executor()  # Ray has no public way to stop a dataset
    dataset._create_executor = lambda: executor
    execution = in_daemon_thread(lambda: deque(dataset.iter_internal_ref_bundles(), maxlen=0))
    try:
        yield execution
    finally:
        for _ in range(40):  # one that hasn't started yet can't be stopped yet
            executor.shutdown(force=True)
            if wait([execution], 0.25).done:
                break
