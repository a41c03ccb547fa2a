"""Shares a cluster's nodes out among pools of actors."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from lorakiln.pipelines.executor import Stage
from lorakiln.schemas.config import PoolSize, Resources
from lorakiln.schemas.errors import ConfigError
from lorakiln.schemas.work import GPU_SHARE_VARIABLE

CPUS_PER_ACTOR = 8
CPU_SHARD, GPU_SHARD = 32, 512
"""Passages. A pass has room for steps of about 12 adapters on a CPU, and 140 on a GPU. Each shard
ends in passes that aren't full, so it should hold a few times as many."""
_ROUNDING = 1e-6


class Node(NamedTuple):
    cpus: float
    gpus: float


@dataclass(frozen=True)
class ActorPool:
    fewest: int
    most: int
    cpus: float
    gpus: float
    """Each actor gets these GPUs, and the CPUs above."""

    @property
    def is_one_process(self) -> bool:
        """Whether it can reuse an earlier stage's process. One with a GPU never frees it."""
        return self.most == 1 and not self.gpus

    @property
    def variables(self) -> dict[str, str]:
        """Its environment, which holds actors to their share of a GPU, or to none. Ray doesn't."""
        return {GPU_SHARE_VARIABLE: str(self.gpus)} if self.gpus else {"CUDA_VISIBLE_DEVICES": ""}

    def places(self, node: Node) -> float:
        """Returns how many of its actors fit the node. A fraction can't span two GPUs."""
        by_cpus = (node.cpus + _ROUNDING) // self.cpus if self.cpus else math.inf
        if self.gpus >= 1:
            return min(by_cpus, node.gpus // self.gpus)
        if self.gpus:
            whole, part = divmod(node.gpus + _ROUNDING, 1)
            return min(by_cpus, whole * ((1 + _ROUNDING) // self.gpus) + part // self.gpus)
        return by_cpus


def size_pool(nodes: Sequence[Node], stage: Stage, resources: Resources, tasks: int) -> ActorPool:
    """Sizes a stage that has the cluster to itself. Raises if it can never be supplied."""
    # Whoever keeps training off the GPUs has none for embedding and indexing either.
    unnamed = PoolSize(gpus=0) if resources.train.gpus == 0 else PoolSize()
    asked = {"augment": resources.augment, "train": resources.train}.get(stage.name, unnamed)
    fewest, limit = min(asked.min_actors, tasks), asked.max_actors or resources.actors
    if not stage.computes:
        pool = ActorPool(fewest, 1, asked.cpus or 0, asked.gpus or 0)
    else:
        pool = _computing(nodes, asked, resources.actors, tasks)
    room = sum(map(pool.places, nodes))
    if room < fewest:
        advice = "" if asked in (PoolSize(), unnamed) else f"change resources.{stage.name}, or "
        raise ConfigError(
            f"the {stage.name} stage needs {_counted(fewest, 'actor')} with {_described(pool)}, "
            f"but the cluster has {_inventory(nodes)}; {advice}add workers. If an autoscaler adds "
            "them, the head needs the labels that docs/cluster.md describes"
        )
    return replace(pool, most=max(fewest, int(min(limit or pool.most, room, tasks))))


def shard_size(resources: Resources, pools: Sequence[ActorPool]) -> int:
    return resources.shard_size or (GPU_SHARD if any(pool.gpus for pool in pools) else CPU_SHARD)


def fit_together(nodes: Sequence[Node], pools: Sequence[ActorPool]) -> bool:
    """Returns whether each pool can have its fewest actors at the same time."""
    free = list(nodes)
    for pool in sorted(pools, key=lambda pool: (-pool.gpus, -pool.cpus)):
        for _ in range(pool.fewest):
            n = next((n for n, node in enumerate(free) if pool.places(node)), None)
            if n is None:
                return False
            free[n] = Node(free[n].cpus - pool.cpus, free[n].gpus - pool.gpus)
    return True


def _computing(nodes: Sequence[Node], asked: PoolSize, wished: int | None, tasks: int) -> ActorPool:
    """Sizes a computing pool. Nodes are split for `wished` or `min_actors`, not `max_actors`."""
    on_gpu = any(node.gpus for node in nodes) if asked.gpus is None else asked.gpus > 0
    nodes = [node for node in nodes if node.cpus and (node.gpus or not on_gpu)]
    fewest = min(asked.min_actors, tasks)
    if not nodes:
        return ActorPool(fewest, fewest, asked.cpus or 1, asked.gpus or 0)
    natural = sum(int(n.gpus) if on_gpu else max(1, int(n.cpus // CPUS_PER_ACTOR)) for n in nodes)
    actors = max(fewest, min(wished or natural, asked.max_actors or tasks, tasks))
    if on_gpu:
        gpus = asked.gpus or 1 / math.ceil(actors / natural)
        cpus = gpus * min(node.cpus / node.gpus for node in nodes)
    else:
        gpus, cpus = 0, min(node.cpus for node in nodes) / math.ceil(actors / len(nodes))
    most = tasks if asked.cpus or asked.gpus else actors
    return ActorPool(fewest, most, asked.cpus or _placeable(cpus), _placeable(gpus))


def _placeable(amount: float) -> float:
    """Rounds down to what Ray takes: a whole number, or a fraction below one."""
    return math.floor(amount + _ROUNDING) or math.floor(amount * 1000 + _ROUNDING) / 1000


def _described(shape: ActorPool | Node) -> str:
    return f"{_counted(shape.cpus, 'CPU')} and {_counted(shape.gpus, 'GPU')}"


def _inventory(nodes: Sequence[Node]) -> str:
    kinds = sorted(set(nodes))
    return ", ".join(f"{_counted(nodes.count(n), 'node')} with {_described(n)}" for n in kinds)


def _counted(number: float, noun: str) -> str:
    return f"1 {noun}" if number == 1 else f"{number:g} {noun}s"
