import pytest

from lorakiln import ConfigError, UnavailableError
from lorakiln.pipelines.executor import AUGMENT, AUGMENT_REMOTELY, EMBED, TRAIN
from lorakiln.pipelines.ray.cluster import connected
from lorakiln.pipelines.ray.resources import ActorPool, Node, fit_together, shard_size, size_pool
from lorakiln.schemas.config import Resources
from lorakiln.schemas.settings import resolve
from tests.servers import free_port


def sized(nodes, stage=TRAIN, tasks=99, **resources):
    nodes = [Node(*node) for node in nodes]
    return size_pool(nodes, stage, resolve(None, None, {"resources": resources}).resources, tasks)


@pytest.mark.parametrize(
    ("nodes", "asked", "expected"),
    [
        ([(2, 0)], {}, ActorPool(1, 1, 2, 0)),
        ([(2, 0)], {"actors": 4}, ActorPool(1, 4, 0.5, 0)),
        ([(32, 0)], {}, ActorPool(1, 4, 8, 0)),
        ([(32, 0)], {"tasks": 1}, ActorPool(1, 1, 32, 0)),
        ([(32, 0)], {"train": {"cpus": 2}}, ActorPool(1, 16, 2, 0)),
        ([(16, 4)], {}, ActorPool(1, 4, 4, 1)),
        ([(16, 1)], {"actors": 3}, ActorPool(1, 3, 5, 0.333)),
        ([(16, 2)], {"train": {"gpus": 0.4}}, ActorPool(1, 4, 3, 0.4)),
        ([(16, 2)], {"train": {"gpus": 0}}, ActorPool(1, 2, 8, 0)),
        ([(16, 4)], {"train": {"min_actors": 2, "max_actors": 3}}, ActorPool(2, 3, 4, 1)),
        ([(16, 4)], {"train": {"max_actors": 30}}, ActorPool(1, 4, 4, 1)),
        ([(16, 1)], {"stage": AUGMENT_REMOTELY}, ActorPool(1, 1, 0, 0)),
        (
            [(16, 1)],
            {"stage": AUGMENT_REMOTELY, "augment": {"max_actors": 5}},
            ActorPool(1, 5, 0, 0),
        ),
        ([(4, 0), (8, 1), (48, 4)], {}, ActorPool(1, 5, 8, 1)),
        ([(0, 0), (2, 0), (64, 0)], {}, ActorPool(1, 9, 0.4, 0)),
    ],
)
def test_a_pool_takes_gpus_where_there_are_any_and_always_fits(nodes, asked, expected):
    assert sized(nodes, **asked) == expected


@pytest.mark.parametrize(
    ("nodes", "asked", "message"),
    [
        ([(0, 0)], {}, "1 node with 0 CPUs and 0 GPUs; add workers"),
        ([(8, 0)], {"gpus": 0.5}, "1 CPU and 0.5 GPUs, but .* change resources.train"),
        ([(8, 1), (8, 1)], {"gpus": 2}, "2 nodes with 8 CPUs and 1 GPU"),
        ([(8, 1)], {"cpus": 9}, "9 CPUs"),
        ([(8, 1)], {"gpus": 0.6, "min_actors": 2}, "needs 2 actors"),
        ([(8, 4)], {"gpus": 1.5}, "whole number, or a fraction below 1"),
    ],
)
def test_what_a_cluster_can_never_supply_is_refused(nodes, asked, message):
    with pytest.raises(ConfigError, match=message):
        sized(nodes, train=asked)


@pytest.mark.parametrize(
    ("nodes", "augment", "asked", "expected"),
    [
        ([(2, 0)], AUGMENT, {}, False),
        ([(2, 0)], AUGMENT_REMOTELY, {}, True),
        ([(8, 1)], AUGMENT, {}, False),
        ([(8, 1)], AUGMENT, {"augment": {"gpus": 0.7}, "train": {"gpus": 0.3}}, True),
        ([(8, 1)], AUGMENT, {"augment": {"gpus": 0.7}, "train": {"gpus": 0.4}}, False),
        ([(0, 0), (8, 1), (8, 1)], AUGMENT, {}, True),
    ],
)
def test_stages_stream_only_where_both_have_a_place(nodes, augment, asked, expected):
    pools = [sized(nodes, stage, **asked) for stage in (augment, TRAIN)]
    assert fit_together([Node(*node) for node in nodes], pools) == expected


def test_a_named_cluster_that_is_down_is_worth_retrying():
    address = f"127.0.0.1:{free_port()}"
    with pytest.raises(UnavailableError, match=address), connected(address):
        pass


def test_a_gpu_gets_shards_that_fill_its_passes_and_a_cpu_pool_sees_no_gpu():
    nodes, resources = [Node(8, 1)], Resources()
    on_gpu = size_pool(nodes, TRAIN, resources, 1000)
    kept_off = Resources(train={"gpus": 0})
    on_cpu = [size_pool(nodes, stage, kept_off, 1000) for stage in (TRAIN, EMBED)]
    assert (shard_size(resources, [on_gpu]), shard_size(kept_off, on_cpu)) == (512, 32)
    assert shard_size(Resources(shard_size=7), [on_gpu]) == 7
    assert [pool.variables for pool in (on_gpu, *on_cpu)] == [
        {"LORAKILN_GPU_SHARE": "1"},
        *[{"CUDA_VISIBLE_DEVICES": ""}] * 2,
    ]
