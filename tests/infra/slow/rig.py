"""What the tests of infra/ share."""

import json
import os
import select
import socket
import subprocess
import threading
import time
from contextlib import contextmanager, suppress
from socketserver import BaseRequestHandler, ThreadingTCPServer
from urllib.parse import urlsplit
from urllib.request import Request, urlopen

import boto3
import psutil
import pytest

from lorakiln.store.store import Store
from tests.infra.files import ROOT
from tests.servers import free_port

TOOLS = ROOT / ".tools"
VLLM = os.environ.get("LORAKILN_TEST_VLLM") or TOOLS / "vllm/bin/vllm"


class Site:
    def __init__(self, bucket, config, folder):
        self.bucket, self.config, self.folder = bucket, config, folder
        self.source, self.store = f"s3://{bucket}/docs", f"s3://{bucket}/kiln"

    def put(self, name, text):
        boto3.client("s3").put_object(Bucket=self.bucket, Key=f"docs/{name}", Body=text)

    def remove(self, *names):
        keys = [{"Key": f"docs/{name}"} for name in names]
        boto3.client("s3").delete_objects(Bucket=self.bucket, Delete={"Objects": keys})

    def snapshot(self):
        return Store(self.store).current().number

    def runs(self):
        """The newest first."""
        return list(Store(self.store).runs.read(Store(self.store).runs.names()))

    def jobs(self):
        jobs = call(f"{self.relay.url}/api/jobs/", token=self.environment["RAY_AUTH_TOKEN"])
        ours = [job for job in jobs if self.bucket in job["entrypoint"]]
        return sorted(ours, key=lambda job: job["start_time"])

    def variables(self, tool):
        """None of this process's, which has the bucket's keys and another Python."""
        return self.environment | {"PATH": f"{TOOLS / tool / 'bin'}{os.pathsep}{os.defpath}"}

    @contextmanager
    def running(self, environment, *command):
        with (self.folder / f"{command[1]}.log").open("w") as log:
            process = psutil.Popen(
                command, env=environment, cwd=self.folder, stdout=log, stderr=subprocess.STDOUT
            )
        try:
            yield process
        finally:
            kill(process)


def kill(process):
    with suppress(psutil.Error):
        for member in [process, *process.children(recursive=True)]:
            with suppress(psutil.Error):
                member.kill()
    process.wait()


@contextmanager
def model_server(command, **variables):
    url = f"http://127.0.0.1:{(port := free_port())}"
    command = [*command, "--host", "127.0.0.1", "--port", str(port)]
    process = psutil.Popen(command, env=os.environ | variables)
    try:
        until(lambda: process.poll() is not None or call(f"{url}/v1/models"), 900)
        assert process.poll() is None
        yield url
    finally:
        kill(process)


def call(url, body=None, method=None, token=None):
    headers = {"Content-Type": "application/json"}
    headers |= {"Authorization": f"Bearer {token}"} if token else {}
    data = None if body is None else json.dumps(body).encode()
    with urlopen(Request(url, data, headers, method=method), timeout=60) as reply:
        return json.load(reply)


def until(condition, seconds=400):
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        with suppress(OSError):
            if found := condition():
                return found
        time.sleep(1)
    pytest.fail("it never happened")


class _Relayed(BaseRequestHandler):
    def handle(self):
        if self.server.drops:
            self.server.drops -= 1
            return
        with socket.create_connection(self.server.target) as far, suppress(OSError):
            other = {self.request: far, far: self.request}
            while data := (end := select.select(other, [], [])[0][0]).recv(65536):
                other[end].sendall(data)


@contextmanager
def relay(url):
    """Hangs up on as many callers as `drops` says, which makes a submit exit 75."""
    with ThreadingTCPServer(("127.0.0.1", 0), _Relayed) as server:
        server.target = (urlsplit(url).hostname, urlsplit(url).port)
        server.url = f"http://127.0.0.1:{server.server_address[1]}"
        server.drops, server.daemon_threads = 0, True
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
