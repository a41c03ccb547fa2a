"""A real vLLM on the CPU and on loopback, which sends no statistics."""

import os
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import gettempdir
from urllib.request import urlopen

import psutil

_PRIVATE = {
    "VLLM_NO_USAGE_STATS": "1",
    "VLLM_HOST_IP": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": "lo",
    "HF_HUB_OFFLINE": "1",
}
_SMALL = {"VLLM_CPU_KVCACHE_SPACE": "1", "VLLM_CPU_OMP_THREADS_BIND": "nobind"}
ON_DEMAND = {"VLLM_ALLOW_RUNTIME_LORA_UPDATING": "True"}


def reading(store: Path | str) -> dict[str, str]:
    """Returns the variables with which lorakiln's plugin serves the store's adapters."""
    return ON_DEMAND | {"VLLM_PLUGINS": "lorakiln", "LORAKILN_VLLM_STORE": str(store)}


@contextmanager
def vllm_server(program: Path | str, *arguments: object, **variables: str) -> Iterator[str]:
    """Yields the URL, up to `/v1`, and then stops the server."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [program, "serve", *arguments, "--enable-lora", "--max-model-len=1024"]
    command += ["--host=127.0.0.1", f"--port={port}", "--disable-uvicorn-access-log"]
    sockets = {"VLLM_RPC_BASE_PATH": gettempdir()}  # a caller's TMPDIR may be too long for them
    environment = os.environ | _PRIVATE | _SMALL | sockets | variables
    process = psutil.Popen(list(map(str, command)), env=environment, stdout=2)
    try:
        while not _answers(f"http://127.0.0.1:{port}/health"):
            if process.poll() is not None:
                raise RuntimeError(f"vLLM ended with status {process.returncode}")
            time.sleep(0.5)
        yield f"http://127.0.0.1:{port}/v1"
    finally:
        with suppress(psutil.Error):
            members = [process, *process.children(recursive=True)]
            process.terminate()
            for member in psutil.wait_procs(members, timeout=30)[1]:
                with suppress(psutil.Error):
                    member.kill()
        process.wait()


def _answers(url: str) -> bool:
    with suppress(OSError), urlopen(url, timeout=5):
        return True
    return False
