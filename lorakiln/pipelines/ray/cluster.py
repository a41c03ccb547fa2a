"""Connects to Ray: the cluster that was named, or an embedded one that stays on this machine."""

import logging
import os
import secrets
import signal
import site
import socket
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import ray
from ray._private import ray_constants
from ray._raylet import AuthenticationTokenLoader
from ray.exceptions import AuthenticationError

from lorakiln.objects.access import shared_variables
from lorakiln.pipelines.ray.janitor import janitor
from lorakiln.pipelines.ray.resources import Node
from lorakiln.pipelines.ray.services import without_monitors
from lorakiln.progress import doing
from lorakiln.schemas.errors import ConfigError, UnavailableError, brief

_OBJECT_STORE_BYTES = 256 << 20  # only keys pass through it
_LONGEST_TEMP_PATH = 20
"""Ray's sockets lie about 80 characters below it, and their paths may have 103 on macOS."""
_LABELS = ("lorakiln/max-workers", "lorakiln/worker-cpus", "lorakiln/worker-gpus")
"""On the head. Ray doesn't tell a job what its autoscaler can start."""


@dataclass(frozen=True)
class Nodes:
    alive: dict[str, Node]
    """By id."""
    possible: list[Node]


def cluster_nodes() -> Nodes:
    found = [node for node in ray.nodes() if node["Alive"]]
    if not found:
        raise UnavailableError("Ray has lost its node; finished work is kept, so run this again")
    alive = {
        node["NodeID"]: Node(node["Resources"].get("CPU", 0), node["Resources"].get("GPU", 0))
        for node in found
    }
    head = next((node for node in found if _LABELS[0] in node["Labels"]), None)
    if head is None:
        return Nodes(alive, list(alive.values()))
    try:
        count, cpus, gpus = (int(head["Labels"][name]) for name in _LABELS)
    except (KeyError, ValueError):
        raise ConfigError(f"the head's labels {', '.join(_LABELS)} must all be numbers") from None
    return Nodes(alive, [alive[head["NodeID"]], *[Node(cpus, gpus)] * count])


@dataclass(frozen=True)
class Connection:
    variables: dict[str, str]
    """The environment variables that workers need."""
    is_embedded: bool


@contextmanager
def connected(address: str | None) -> Iterator[Connection]:
    """Uses the Ray that is already up, which stays up, or the one at the address, or embeds one."""
    with ExitStack() as stack:
        if is_embedded := not (address or ray.is_initialized()):
            _embed(stack)
        elif address and not ray.is_initialized():
            _join(stack, address)
        # The user's home has the model cache and cloud credentials.
        home = {"HOME": str(Path.home())} if is_embedded else {}
        with _explained():
            yield Connection(home | shared_variables(), is_embedded)


@contextmanager
def _explained() -> Iterator[None]:
    """Turns Ray's own failures into ours. Most may pass, as workers that are slow to start do."""
    try:
        yield
    except ray.exceptions.RayError as error:
        if "ModuleNotFoundError" in str(error):
            cause = str(error).strip().splitlines()[-1]
            raise ConfigError(f"the cluster's nodes need lorakiln installed: {cause}") from error
        if "not enough resources" in str(error):
            raise ConfigError(f"the cluster can't supply the workers: {brief(error)}") from error
        if isinstance(error, ray.exceptions.RayTaskError):
            raise
        raise UnavailableError(f"Ray failed: {brief(error)}; finished work is kept") from error


def in_daemon_thread(work: Callable[[], object]) -> Future[object]:
    """Starts the work in a thread that, unlike an executor's, can't keep the process alive."""
    outcome: Future[object] = Future()

    def run() -> None:
        try:
            outcome.set_result(work())
        except BaseException as error:
            outcome.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return outcome


@contextmanager
def quieted(library: str) -> Iterator[None]:
    logger = logging.getLogger(library)
    level = logger.level
    logger.setLevel(logging.CRITICAL)
    try:
        yield
    finally:
        logger.setLevel(level)


@doing("connecting to Ray")
def _join(stack: ExitStack, address: str) -> None:
    try:
        url = urlsplit(address if "://" in address else f"//{address}")
        if url.port:  # Ray itself would keep trying for minutes
            socket.create_connection((url.hostname, url.port), timeout=10).close()
        _init(stack, address)
    except Exception as error:
        if isinstance(error, AuthenticationError) or "InvalidAuthToken" in str(error):
            raise ConfigError(f"Ray at {address} refuses the token; set RAY_AUTH_TOKEN") from error
        if isinstance(error, ValueError) or "version mismatch" in str(error).lower():
            raise ConfigError(f"can't use Ray at {address}: {brief(error)}") from error
        raise UnavailableError(f"can't reach Ray at {address}: {brief(error)}") from error


@doing("starting Ray")
def _embed(stack: ExitStack) -> None:
    """Starts a Ray that listens only on loopback, contacts nobody, and ends with the stack."""
    parent = None if len(tempfile.gettempdir()) <= _LONGEST_TEMP_PATH else "/tmp"
    home = stack.enter_context(
        tempfile.TemporaryDirectory(prefix="kiln", dir=parent, ignore_cleanup_errors=True)
    )
    # Without this file Ray asks cloud metadata addresses where it runs, statistics or not.
    Path(home, "ray_bootstrap_config.yaml").write_text("{}\n")
    # Ray caches its token, and ours must neither follow nor outlive one of the caller's.
    AuthenticationTokenLoader.instance().reset_cache()
    stack.callback(AuthenticationTokenLoader.instance().reset_cache)
    private = {
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on any system: listen on loopback only
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_enable_metrics_collection": "0",  # no agent would take them
        "RAY_prestart_worker_first_driver": "0",  # init would wait for ever for a slow one
        "RAY_worker_niceness": "0",  # at Ray's 15, any busy program starves the bake
        "RAY_idle_worker_killing_time_threshold_ms": "600000",  # the next stage reuses it
        "RAY_AUTH_TOKEN": secrets.token_hex(32),  # or Ray would write one to ~/.ray
        # Malformed, so that the state API fails at once. Ray would wait 40 s for a dashboard, or
        # ask another cluster's, which would tell Ray Train that its controller is gone.
        "RAY_API_SERVER_ADDRESS": "http://127.0.0.1:none",
    }
    stack.enter_context(_environment(private))
    # This process read the first of those variables when it imported Ray.
    stack.callback(setattr, ray_constants, "ENABLE_RAY_CLUSTER", ray_constants.ENABLE_RAY_CLUSTER)
    ray_constants.ENABLE_RAY_CLUSTER = False

    marks = stack.enter_context(janitor(home))
    try:
        variables = marks | {"HOME": home, "PYTHONUSERBASE": site.getuserbase()}
        with _environment(variables), without_monitors():
            _init(
                stack,
                "local",
                include_dashboard=False,
                num_gpus=0 if sys.platform == "darwin" else None,  # Apple's is no CUDA device
                object_store_memory=_OBJECT_STORE_BYTES,
                _temp_dir=home,
                _skip_env_hook=True,  # under `uv run` it would upload the working directory
            )
    except Exception as error:  # its timeouts have no class in common
        raise UnavailableError(
            f"Ray didn't start, most likely since this machine is busy or short of memory; "
            f"run this again. It said: {brief(error)}"
        ) from error


def _init(stack: ExitStack, address: str, **options: Any) -> None:
    """Calls `ray.init` without its core's warnings, and has the stack undo it."""
    level = {"RAY_BACKEND_LOG_LEVEL": os.environ.get("RAY_BACKEND_LOG_LEVEL", "fatal")}
    stderr, handler = os.dup(2), signal.getsignal(signal.SIGTERM)
    stack.callback(_handle_sigterm, handler)  # `ray.init` replaces it
    stack.callback(ray.shutdown)
    try:
        with _environment(level), Path(os.devnull).open("wb") as nowhere:
            os.dup2(nowhere.fileno(), 2)
            ray.init(address, logging_level=logging.CRITICAL, log_to_driver=False, **options)
    finally:
        os.dup2(stderr, 2)
        os.close(stderr)
        if callable(handler):  # the caller's own way to stop. Without one, Ray's is of use
            _handle_sigterm(handler)


@contextmanager
def _environment(variables: Mapping[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in variables}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value


def _handle_sigterm(handler: Any) -> None:
    if handler is not None and threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGTERM, handler)
