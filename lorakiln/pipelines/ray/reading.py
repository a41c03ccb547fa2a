"""Reads a corpus on Ray Data: the shards' addresses go in, and their passages come out in order."""

import logging
import warnings
from collections.abc import Generator
from typing import Any

import ray.data
from ray.exceptions import RayError
from ray.util.annotations import RayDeprecationWarning

from lorakiln.corpus.pieces import ReadingRecipe
from lorakiln.corpus.scratch import batches
from lorakiln.pipelines.ray.cluster import cluster_nodes, quieted
from lorakiln.pipelines.ray.preload import collect_seldom
from lorakiln.pipelines.ray.resources import CPUS_PER_ACTOR
from lorakiln.schemas.errors import brief
from lorakiln.workers.read import ReadWorker

log = logging.getLogger(__name__)

_RUN_SHARDS = 5000
"""Ray Data makes an object of each shard before it starts."""
_AHEAD_BYTES = 16 << 20
"""Each actor may be so far ahead of the driver. The passages then stay in memory, unspilled."""
_RETRIES = 2


class ReadActor(ReadWorker):
    def __init__(self, recipe: ReadingRecipe) -> None:
        collect_seldom()
        super().__init__(recipe)

    def __call__(self, row: Any) -> Any:
        return {"results": super().__call__(row["shard"])}


def read_shards(
    recipe: ReadingRecipe, shards: list[bytes], actors: int | None, variables: dict[str, str]
) -> Generator[bytes]:
    """Yields each shard's results. It ends early if the cluster can't or won't read them."""
    nodes = cluster_nodes()
    # Each of docling's processes holds its models.
    most_cpus = max(int(node.cpus) for node in nodes.possible)
    cpus = max(1, min(most_cpus, CPUS_PER_ACTOR)) if recipe.reading.converter == "docling" else 1
    room = sum(int(node.cpus // cpus) for node in nodes.possible)
    try:
        for run in batches(shards, _RUN_SHARDS) if room else ():
            most = min(actors or room, room, len(run))
            with quieted("ray.data"):
                dataset = _dataset(recipe, run, most, cpus, variables)
                yield from (row["results"] for row in dataset.iter_rows())
    except RayError as error:
        log.warning("the driver reads the rest, since workers fail to: %s", brief(error))


def _dataset(
    recipe: ReadingRecipe, shards: list[bytes], actors: int, cpus: int, variables: dict[str, str]
) -> Any:
    rows = [{"shard": shard} for shard in shards]
    dataset = ray.data.from_items(rows, override_num_blocks=len(rows))
    _configure(dataset.context, actors)
    room = sum(int(node.cpus // cpus) for node in cluster_nodes().alive.values())
    pool = ray.data.ActorPoolStrategy(
        min_size=1,
        max_size=actors,
        initial_size=max(1, min(room, actors)),
        max_tasks_in_flight_per_actor=2,
    )
    # Ray deprecates its one way not to retry for ever a shard that kills its actor.
    with warnings.catch_warnings(action="ignore", category=RayDeprecationWarning):
        return dataset.map(
            ReadActor,
            fn_constructor_args=(recipe,),
            compute=pool,
            num_cpus=cpus,
            max_task_retries=_RETRIES,
            runtime_env={"env_vars": variables | {"CUDA_VISIBLE_DEVICES": ""}},
        )


def _configure(context: Any, actors: int) -> None:
    context.enable_progress_bars = False
    context.execution_no_progress_timeout_s = -1  # the driver may be reading a large file itself
    options = context.execution_options
    options.preserve_order = True
    options.resource_limits = options.resource_limits.copy(
        object_store_memory=(actors + 2) * _AHEAD_BYTES
    )
