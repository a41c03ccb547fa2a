"""Starts of the embedded Ray that are too slow, or fail, at each of their steps."""

import json
import os

import psutil
import pytest

from lorakiln import ConfigError, UnavailableError
from lorakiln.pipelines.ray import cluster
from tests.pipelines.ray.test_embedded import command
from tests.watching import watch


def stalling(program):
    """Ray's own Python processes all import this module."""
    stall = f"import sys, time\nif sys.argv[0].endswith({program!r}): time.sleep(300)"
    return {"ray._private.ray_constants": stall}


FAILURES = {
    "the GCS is slow": ({"RAY_gcs_server_port_wait_time_s": "0"}, {}),
    "an agent is slow": ({}, stalling("dashboard/agent.py")),
    "workers are slow": ({"RAY_worker_register_timeout_seconds": "1"}, stalling("_worker.py")),
}


@pytest.mark.slow
@pytest.mark.parametrize("failure", FAILURES)
def test_a_failed_start_is_worth_retrying_and_leaves_no_process(
    tmp_path, corpus, store, config, monkeypatch, failure
):
    variables, patches = FAILURES[failure]
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    run = watch(tmp_path, *command(corpus, store, config), patches=patches)
    for process in run.survivors:
        process.kill()
    assert (run.status, run.survivors, run.outside) == (75, [], ""), run.stderr
    assert json.loads(run.stdout)["error"]["kind"] == "unavailable"
    assert "Traceback" not in run.stderr


@pytest.mark.slow
def test_a_driver_that_is_killed_as_ray_starts_leaves_no_process(tmp_path, corpus, store, config):
    def kill(agents):
        for parent in agents[0].parents() if agents else ():
            if parent.ppid() == os.getpid():
                parent.kill()

    slow = {"actor": r"^\S+ -u \S+dashboard/agent\.py", "patches": stalling("dashboard/agent.py")}
    run = watch(tmp_path, *command(corpus, store, config), meanwhile=kill, **slow)
    left = psutil.wait_procs(run.survivors, timeout=20)[1]
    for process in left:
        process.kill()
    assert (run.status, left) == (-9, [])


@pytest.mark.parametrize(
    ("raised", "expected"),
    [
        (RuntimeError("Failed to connect to GCS. Last connection error: None"), UnavailableError),
        (RuntimeError("No node info found matching attributes"), UnavailableError),
        (Exception("Head node temp_dir not found in NodeInfo"), UnavailableError),
        (cluster.ray.exceptions.RpcError("Deadline Exceeded"), UnavailableError),
        (RuntimeError("Version mismatch: The cluster was started with:"), ConfigError),
        (cluster.ray.exceptions.AuthenticationError("no token"), ConfigError),
    ],
)
def test_a_named_cluster_that_is_not_up_yet_is_worth_retrying(monkeypatch, raised, expected):
    def init(*arguments, **options):
        raise raised

    monkeypatch.setattr(cluster.ray, "init", init)
    with pytest.raises(expected), cluster.connected("auto"):
        pass
