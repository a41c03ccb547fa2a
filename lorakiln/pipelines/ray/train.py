"""Runs data-parallel processes on Ray Train, which starts them again if one of them dies."""

import sys
import tempfile
import uuid
from collections.abc import Callable
from concurrent.futures import wait
from dataclasses import dataclass
from functools import partial
from typing import Any

import ray
import ray.train
import torch.distributed
from ray.train.torch import TorchConfig, TorchTrainer

from lorakiln.pipelines.executor import TRAIN
from lorakiln.pipelines.ray.cluster import (
    Connection,
    cluster_nodes,
    connected,
    in_daemon_thread,
    quieted,
)
from lorakiln.pipelines.ray.resources import ActorPool, size_pool
from lorakiln.schemas.config import Resources
from lorakiln.schemas.errors import LorakilnError, UnavailableError, brief
from lorakiln.schemas.work import WarmupTask

RESTARTS = 2
_LOOPBACK = "lo0" if sys.platform == "darwin" else "lo"
_TorchBackend: Any = TorchConfig().backend_cls


class _FileRendezvous(_TorchBackend):
    """Holds the rendezvous in a file, since torch's TCP store listens on every interface."""

    def on_start(self, worker_group: Any, backend_config: "_OneMachine") -> None:
        join = partial(
            torch.distributed.init_process_group,
            backend=backend_config.backend,
            init_method=f"file://{backend_config.folder}/{uuid.uuid4().hex}",
            world_size=len(worker_group),
        )
        ranks = range(len(worker_group))
        ray.get([worker_group.execute_single_async(n, lambda n=n: join(rank=n)) for n in ranks])


@dataclass
class _OneMachine(TorchConfig):
    folder: str = ""

    @property
    def backend_cls(self) -> type:
        return _FileRendezvous


def run_warmup(task: WarmupTask, resources: Resources, poll: Callable[[], None]) -> int:
    """Trains the warm-up, and calls `poll` now and then. Returns the number of workers."""

    def work() -> None:
        from lorakiln.workers.warmup import train_warmup

        train_warmup(task)

    return run_data_parallel(work, resources, task.recipe.batch_size, "warm-up", poll)


def run_data_parallel(
    work: Callable[[], None], resources: Resources, most: int, name: str, poll: Callable[[], None]
) -> int:
    """Connects to Ray, calls `work` in at most so many processes, and returns their number."""
    with connected(resources.cluster) as connection:
        pool = size_pool(cluster_nodes().possible, TRAIN, resources, most)
        run_ranks(work, pool, connection, name, poll)
    return pool.most


def run_ranks(
    work: Callable[[], None],
    pool: ActorPool,
    connection: Connection,
    name: str,
    poll: Callable[[], None],
) -> None:
    """Calls `work` in each of the pool's processes, and `poll` now and then until all are done."""

    def as_rank() -> None:
        if pool.gpus:  # Ray Train has made this rank's the current one
            from lorakiln.models.hardware import require_gpu

            require_gpu(name)
        work()

    with tempfile.TemporaryDirectory(prefix="kiln") as folder, quieted("ray.train"):
        backend = "nccl" if pool.gpus >= 1 else "gloo"  # NCCL can't share a GPU
        rendezvous, variables = TorchConfig(backend), connection.variables | pool.variables
        if connection.is_embedded:
            rendezvous = _OneMachine(backend, folder=folder)
            variables |= {"GLOO_SOCKET_IFNAME": _LOOPBACK, "NCCL_SOCKET_IFNAME": _LOOPBACK}
        trainer = TorchTrainer(
            as_rank,
            torch_config=rendezvous,
            scaling_config=ray.train.ScalingConfig(
                num_workers=pool.most,
                use_gpu=pool.gpus > 0,
                resources_per_worker={"CPU": pool.cpus, "GPU": pool.gpus},
            ),
            # Checkpoints go to the store, which all nodes see, and this folder stays empty.
            run_config=ray.train.RunConfig(
                storage_path=folder,
                failure_config=ray.train.FailureConfig(max_failures=RESTARTS),
                worker_runtime_env={"env_vars": variables},
            ),
        )
        # In the main thread, Ray Train would take Ctrl-C and exit with 0.
        outcome = in_daemon_thread(trainer.fit)
        while not wait([outcome], timeout=2).done:
            poll()
    try:
        outcome.result()
    except ray.train.WorkerGroupError as error:
        causes = list(error.worker_failures.values())
        if ours := next((cause for cause in causes if isinstance(cause, LorakilnError)), None):
            raise type(ours)(str(ours)) from None
        raise UnavailableError(
            f"the {name}'s workers failed {RESTARTS + 1} times, last with: {brief(causes[0])}; "
            "run it again to go on from its checkpoint"
        ) from error
    except ray.train.TrainingFailedError as error:
        cause = str(error).strip().splitlines()[-1]
        raise UnavailableError(f"Ray Train couldn't run the {name}'s workers: {cause}") from error
