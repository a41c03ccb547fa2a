"""A Ray cluster of separate `ray start` processes, which stays on loopback."""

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
from lorakiln.pipelines.jobs_api import JobsApi
from tests.corpora import write
from tests.servers import free_port
from tests.watching import GUARD


class Cluster:
    """Its nodes get this process's environment as it is when each starts."""

    def __init__(self, folder):
        self.folder = write(folder, {"guard/sitecustomize.py": GUARD, "outside.log": ""})
        write(folder, {"home/ray_bootstrap_config.yaml": "{}\n"})
        self.token = secrets.token_hex(32)
        self.address, self.url = f"127.0.0.1:{free_port()}", f"http://127.0.0.1:{free_port()}"
        self.nodes = []

    def start_head(self, *options):
        ports = [
            f"--port={self.address.split(':')[1]}",
            f"--dashboard-port={self.url.split(':')[2]}",
        ]
        head = self._start("--head", *ports, f"--temp-dir={self.folder}", *options)
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("RAY_AUTH_TOKEN", self.token)
            self._wait(head, JobsApi(self.url).jobs)
        return head

    def start_worker(self, *options, **variables):
        worker = self._start(f"--address={self.address}", *options, **variables)
        self._wait(worker, lambda: None)
        return worker

    def kill(self, node):
        family = [node, *node.children(recursive=True)]
        for process in family:
            with suppress(psutil.Error):
                process.kill()
        psutil.wait_procs(family, timeout=10)
        self.nodes.remove(node)

    def actors(self, node, name="StageActor"):
        found = []
        for process in node.children(recursive=True):
            with suppress(psutil.Error):
                found += [process] * (name in " ".join(process.cmdline()))
        return found

    def outside(self):
        """The hosts beyond loopback that a Python process tried to reach."""
        return (self.folder / "outside.log").read_text()

    def _start(self, *options, **variables):
        paths = [str(self.folder / "guard"), *filter(None, [os.environ.get("PYTHONPATH")])]
        environment = os.environ | variables
        environment |= {
            "HOME": str(self.folder / "home"),
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            "PYTHONPATH": os.pathsep.join(paths),
            "OUTSIDE_LOG": str(self.folder / "outside.log"),
            "RAY_AUTH_TOKEN": self.token,
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_USAGE_STATS_REPORT_URL": f"http://127.0.0.1:{free_port()}",
            "RAY_worker_niceness": "0",
        }
        metrics = free_port()
        command = [Path(sys.executable).with_name("ray"), "start", "--block", *options]
        command += ["--node-ip-address=127.0.0.1", "--object-store-memory=100000000"]
        command += ["--min-worker-port=0", "--max-worker-port=0"]
        command += [f"--dashboard-agent-listen-port={free_port()}"]
        command += [f"--metrics-export-port={metrics}"]
        log = self.folder / f"node-{metrics}.log"
        with log.open("w") as out:
            node = psutil.Popen(command, env=environment, stdout=out, stderr=subprocess.STDOUT)
        node.log, node.metrics_url = log, f"http://127.0.0.1:{metrics}/metrics"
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
