"""A Ray cluster of separate processes, which stays on loopback."""

import json
import os
import secrets
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pytest

from lorakiln import LorakilnError
from lorakiln.pipelines.submit.client import JobsClient
from tests.corpora import write
from tests.servers import free_port
from tests.watching import PRETEND_GPU, guard, python_path

# `ray start` makes a worker only if Ray may listen on the machine's network address. This is how
# Ray's own test clusters add a node.
WORKER = """
import json, signal, sys
from ray._private.node import Node
from ray._private.parameter import RayParams

node = Node(RayParams(**json.loads(sys.argv[1])), head=False)
print("Ray runtime started", flush=True)
signal.pause()
"""
MEMORY = 100_000_000


class Cluster:
    """Its nodes get this process's environment as it is when each starts."""

    def __init__(self, folder):
        self.folder = write(
            folder, {"guard/sitecustomize.py": guard(PRETEND_GPU), "outside.log": ""}
        )
        write(folder, {"home/ray_bootstrap_config.yaml": "{}\n"})
        self.token = secrets.token_hex(32)
        self.address, self.url = f"127.0.0.1:{free_port()}", f"http://127.0.0.1:{free_port()}"
        self.metrics_port = free_port()
        self.nodes = []

    def start_head(self, *options):
        ports = [
            f"--port={self.address.split(':')[1]}",
            f"--dashboard-port={self.url.split(':')[2]}",
        ]
        ports += [f"--dashboard-agent-listen-port={free_port()}"]
        ports += [f"--metrics-export-port={self.metrics_port}"]
        ports += [f"--ray-client-server-port={free_port()}"]
        ports += ["--min-worker-port=0", "--max-worker-port=0"]
        command = [Path(sys.executable).with_name("ray"), "start", "--head", "--block", *ports]
        head = self._start(
            *command, f"--temp-dir={self.folder}", f"--object-store-memory={MEMORY}", *options
        )
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("RAY_AUTH_TOKEN", self.token)
            self._wait(head, JobsClient(self.url).jobs)
        return head

    def start_worker(self, cpus=1, gpus=0, **variables):
        """Its GPUs are ones that only Ray believes in."""
        settings = {
            "gcs_address": self.address,
            "num_cpus": cpus,
            "num_gpus": gpus,
            "object_store_memory": MEMORY,
            "include_log_monitor": False,
            "node_manager_port": 0,
            "min_worker_port": 0,
            "max_worker_port": 0,
            "dashboard_agent_listen_port": free_port(),
        }
        worker = self._start(sys.executable, "-c", WORKER, json.dumps(settings), **variables)
        self._wait(worker, lambda: None)
        return worker

    def kill(self, node):
        family = [node, *node.children(recursive=True)] if node.poll() is None else []
        for process in family:
            with suppress(psutil.Error):
                process.kill()
        psutil.wait_procs(family, timeout=10)
        self.nodes.remove(node)

    def actors(self, node, name="StageActor"):
        found = []
        for process in node.children(recursive=True):
            with suppress(psutil.Error):
                if name in " ".join(process.cmdline()):
                    found.append(process)
        return found

    def outside(self):
        """The hosts beyond loopback that a Python process tried to reach, or that have a socket."""
        hosts = set((self.folder / "outside.log").read_text().split())
        for process in (each for node in self.nodes for each in node.children(recursive=True)):
            with suppress(psutil.Error):
                hosts |= {
                    end.ip for c in process.net_connections() for end in (c.laddr, c.raddr) if end
                }
        return " ".join(hosts - {"127.0.0.1", "::1", "::ffff:127.0.0.1"})

    def _start(self, *command, **variables):
        environment = os.environ | variables
        environment |= {
            "HOME": str(self.folder / "home"),
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            "PYTHONPATH": python_path(self.folder / "guard"),
            "OUTSIDE_LOG": str(self.folder / "outside.log"),
            "RAY_AUTH_TOKEN": self.token,
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_USAGE_STATS_REPORT_URL": f"http://127.0.0.1:{free_port()}",
            "RAY_worker_niceness": "0",
            "RAY_health_check_period_ms": "1000",  # so that a killed node is missed sooner
        }
        log = self.folder / f"node-{secrets.token_hex(4)}.log"
        with log.open("w") as out:
            node = psutil.Popen(command, env=environment, stdout=out, stderr=subprocess.STDOUT)
        node.log = log
        self.nodes.append(node)
        return node

    def _wait(self, node, check):
        for _ in range(600):
            if node.poll() is not None:
                break
            with suppress(LorakilnError):
                if "Ray runtime started" in node.log.read_text():
                    return check()
            time.sleep(0.25)
        pytest.fail(f"a Ray node didn't start: {node.log.read_text()}")


@contextmanager
def ray_cluster():
    # Ray's sockets lie deep below this folder, and their paths must be short.
    with tempfile.TemporaryDirectory(prefix="kiln", dir="/tmp", ignore_cleanup_errors=True) as top:
        cluster = Cluster(Path(top))
        try:
            yield cluster
        finally:
            for node in cluster.nodes[::-1]:
                cluster.kill(node)
