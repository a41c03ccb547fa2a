"""The test plays the autoscaler: it adds a worker once the bake asks for one."""

import json

import pytest

from tests.clusters import ray_cluster
from tests.pipelines.ray.test_cluster import fetched, submitted, until

pytestmark = pytest.mark.slow

LABELS = "lorakiln/max-workers=2,lorakiln/worker-cpus=1,lorakiln/worker-gpus=1"


def test_a_bake_waits_for_the_workers_that_the_head_announces(corpus, store, config, monkeypatch):
    with ray_cluster() as cluster:
        cluster.start_head("--num-cpus=0", f"--labels={LABELS}")
        monkeypatch.setenv("RAY_AUTH_TOKEN", cluster.token)
        process = submitted(cluster, corpus, store, config, "--max-passages=0")
        until(
            lambda: "EmbedStageActor" in fetched(cluster, f"{cluster.url}/api/v0/actors"), process
        )
        cluster.start_worker(cpus=1, gpus=1)
        out, err = process.communicate(timeout=300)
        assert (process.returncode, json.loads(out)["snapshot"]) == (0, 1), err
        assert cluster.outside() == ""
