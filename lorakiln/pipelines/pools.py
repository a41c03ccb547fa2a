"""Runs a stage on Ray Data: shards of tasks flow through a pool of actors."""

import math
import threading
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import ray
import ray.data

from lorakiln.pipelines.actors import REPLY, SHARD, Shard, StageActor
from lorakiln.pipelines.cluster import connected, quieted
from lorakiln.pipelines.stages import Stage, StageResult, Turn
from lorakiln.pipelines.tracker import Tracker
from lorakiln.schemas.errors import ConfigError
from lorakiln.schemas.work import Setup, Task

CPUS_PER_ACTOR = 8


@dataclass(frozen=True)
class Pool:
    actors: int
    cpus: float
    gpus: float
    """Both for each actor."""


def cluster_nodes() -> list[tuple[float, float]]:
    nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    return [(node.get("CPU", 0), node.get("GPU", 0)) for node in nodes]


def size_pool(
    nodes: list[tuple[float, float]], uses_gpu: bool, actors: int | None, tasks: int
) -> Pool:
    """Shares out the nodes' (CPUs, GPUs). Stages run in turn, so each may have all of them."""
    on_gpu = uses_gpu and any(gpus for _, gpus in nodes)
    nodes = [(cpus, gpus) for cpus, gpus in nodes if cpus and (gpus or not on_gpu)]
    if not nodes:
        raise ConfigError("the Ray cluster has no node with CPUs to run workers on")
    natural = sum(
        int(gpus) if on_gpu else max(1, int(cpus // CPUS_PER_ACTOR)) for cpus, gpus in nodes
    )
    actors = min(actors or natural, tasks)
    per_node = math.ceil(actors / len(nodes))
    cpus_each = _placeable(min(cpus for cpus, _ in nodes) / per_node)
    if not on_gpu:
        return Pool(actors, cpus_each, 0)
    per_gpu = math.ceil(actors / natural)
    cpus_per_gpu = min(cpus / gpus for cpus, gpus in nodes)
    return Pool(actors, _placeable(cpus_per_gpu / per_gpu), _placeable(1 / per_gpu))


def _placeable(amount: float) -> float:
    """Ray takes whole numbers, or fractions below one."""
    return math.floor(amount) or math.floor(amount * 1000) / 1000


class Pools:
    def __init__(self, environment: dict[str, str]) -> None:
        self._environment = environment
        self._tracker = ray.remote(num_cpus=0, max_restarts=-1, max_task_retries=-1)(
            Tracker
        ).remote()

    def run(
        self,
        stage: Stage,
        setup: Setup,
        tasks: list[Task],
        turn: Turn,
        show: Callable[[float], None],
    ) -> Iterator[StageResult]:
        resources = setup.config.resources
        pool = size_pool(cluster_nodes(), stage.uses_gpu, resources.actors, len(tasks))
        # A multiple of the pool's size, so that no actor idles through the last round.
        count = pool.actors * math.ceil(len(tasks) / (pool.actors * resources.shard_size))
        count = min(count, len(tasks))
        shards = [
            Shard(str(i), tasks[i * len(tasks) // count : (i + 1) * len(tasks) // count])
            for i in range(count)
        ]
        ray.get(self._tracker.reset.remote())
        dataset = ray.data.from_items(
            [{"shard": SHARD.dump_json(shard).decode()} for shard in shards],
            override_num_blocks=count,
        )
        dataset.context.enable_progress_bars = False
        dataset = dataset.map_batches(
            StageActor,
            fn_constructor_args=(stage, setup, turn, self._tracker),
            compute=ray.data.ActorPoolStrategy(size=pool.actors, max_tasks_in_flight_per_actor=1),
            batch_size=1,
            num_cpus=pool.cpus,
            num_gpus=pool.gpus,
            runtime_env={"env_vars": self._environment},
        )
        answered, done, over = set(), 0, False
        batches = iter(dataset.iter_batches(batch_size=None, prefetch_batches=0))
        with _polled(self._tracker, show), closing(batches):
            for reply in (REPLY.validate_json(text) for b in batches for text in b["reply"]):
                reply.raise_error()
                answered.add(reply.shard)
                if reply.result:
                    done += len(reply.result.outcomes)
                    yield reply.result
                over = over or reply.result is None
                if over and ray.get(self._tracker.begun.remote()) <= answered:
                    break  # the other shards would only be sent back, one by one
        show(done)


@contextmanager
def open_pools(address: str | None) -> Iterator[Pools]:
    with quieted("ray.data"), connected(address) as environment:
        yield Pools(environment)


@contextmanager
def _polled(tracker: Any, show: Callable[[float], None]) -> Iterator[None]:
    stop = threading.Event()

    def poll() -> None:
        while not stop.wait(0.5):
            with suppress(ray.exceptions.RayError):
                if (done := ray.get(tracker.done.remote(), timeout=5)) is not None:
                    show(done)

    thread = threading.Thread(target=poll, daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()
