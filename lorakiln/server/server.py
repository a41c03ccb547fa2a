"""Runs the server: binds, loads, serves, and finishes the requests under way."""

import logging
import socket
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import uvicorn

from lorakiln.answering.snapshot import SnapshotView
from lorakiln.models.compute import ComputeThread, ModelCache, Runtime
from lorakiln.objects.locate import reason
from lorakiln.question_log.writer import QuestionLogWriter
from lorakiln.schemas.config import Precision
from lorakiln.schemas.durations import argument_seconds
from lorakiln.schemas.errors import ConfigError
from lorakiln.schemas.questions import DEFAULT_LOG_DAYS
from lorakiln.schemas.settings import Layers
from lorakiln.server import limits
from lorakiln.server.access import AccessPolicy, is_loopback
from lorakiln.server.app import make_app
from lorakiln.server.connections import ACCEPTED_AT_ONCE, Listener, TimedConnection
from lorakiln.server.keys import Keyring
from lorakiln.server.poller import SnapshotPoller
from lorakiln.store.store import Store

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ServerOptions:
    store: str
    host: str
    port: int
    key: str | None
    config: Layers
    refresh_every: str
    cache_mb: int
    max_queue: int
    precision: Precision
    base_model: str | None
    cors_origins: Sequence[str] = ()
    citations_in_text: bool = False
    question_log: str | None = None
    question_log_days: float = DEFAULT_LOG_DAYS
    keys_file: str | None = None


def serve(options: ServerOptions) -> None:
    """Serves until SIGTERM or Ctrl-C."""
    logging.getLogger(__package__).setLevel(logging.INFO)
    # Uvicorn raises the signal again once it has shut down, which here is the normal end.
    with opened(options) as (server, listener), suppress(KeyboardInterrupt):
        server.run([listener])


@contextmanager
def opened(options: ServerOptions) -> Iterator[tuple[uvicorn.Server, socket.socket]]:
    """Binds the socket and loads the models. Connections are refused until then."""
    has_keys = options.key or options.keys_file is not None
    keys = Keyring(options.key, options.keys_file) if has_keys else None
    if not (keys or is_loopback(options.host)):
        remedy = "set LORAKILN_API_KEY or --keys, or serve on 127.0.0.1"
        raise ConfigError(f"others could reach {options.host!r}; {remedy}")
    seconds = max(0.05, argument_seconds("--refresh-every", options.refresh_every))
    access = AccessPolicy(keys, [origin.removesuffix("/") for origin in options.cors_origins])
    with _bound(options.host, options.port) as listener, _question_log(options) as question_log:
        poller = SnapshotPoller(_first_view(options), seconds, question_log, keys)
        protocol: Any = partial(TimedConnection, {})
        config = uvicorn.Config(
            make_app(poller, access, options.max_queue, question_log, options.citations_in_text),
            interface="asgi3",
            loop="asyncio",
            http=protocol,
            lifespan="off",
            ws="none",
            log_config=None,
            log_level="error",  # or each malformed request, from anyone, would cost a line
            access_log=False,
            backlog=ACCEPTED_AT_ONCE,
            timeout_keep_alive=limits.KEEP_ALIVE_SECONDS,
            timeout_graceful_shutdown=limits.SHUTDOWN_SECONDS,
        )
        with _explained(options.host, options.port):
            listener.listen()
        host, port = listener.getsockname()[:2]
        url = f"http://{f'[{host}]' if ':' in host else host}:{port}"
        log.info("serving snapshot %d at %s", poller.engine.snapshot, url)
        with poller:
            yield uvicorn.Server(config), listener


def _first_view(options: ServerOptions) -> SnapshotView:
    compute, cache_bytes = ComputeThread(own_thread=True), options.cache_mb << 20
    runtime = Runtime(compute, ModelCache(), cache_bytes, limits.STORE_SECONDS)
    view = SnapshotView(
        options.store, options.base_model, options.precision, None, options.config, runtime
    )
    if (view.settings.k or 0) > limits.K:
        raise ConfigError(f"a server's k is at most {limits.K}, not {view.settings.k}")
    return view


def _question_log(options: ServerOptions) -> QuestionLogWriter | nullcontext[None]:
    if not options.question_log:
        return nullcontext()
    return QuestionLogWriter(options.question_log, Store(options.store), options.question_log_days)


@contextmanager
def _bound(host: str, port: int) -> Iterator[Listener]:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    # Asyncio turns off Nagle's delay, of 40 ms a reply, only if the protocol is named.
    with Listener(family, socket.SOCK_STREAM, socket.IPPROTO_TCP) as listener:
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        with _explained(host, port):
            listener.bind((host, port))
        yield listener


@contextmanager
def _explained(host: str, port: int) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise ConfigError(f"can't listen on {host}, port {port}: {reason(error)}") from None
