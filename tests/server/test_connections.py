"""Clients that send nothing, too slowly, or too much."""

import json
import resource
import socket
import time
import tracemalloc
from contextlib import ExitStack, suppress

import pytest

from lorakiln.server import limits
from lorakiln.server.api.chat import ChatBody, CompletionBody
from lorakiln.server.api.responses import ResponseBody
from lorakiln.server.bodies import parse
from lorakiln.server.errors import ApiError

HEALTH = b"GET /healthz HTTP/1.1\r\nHost: localhost\r\n\r\n"


def connect(server):
    return socket.create_connection(("127.0.0.1", int(server.url.rpartition(":")[2])), 20)


def is_closed(connection):
    with suppress(ConnectionError):
        while connection.recv(1 << 16):
            pass
    return True


def test_a_connection_that_keeps_the_server_waiting_is_closed(serve, baked, monkeypatch):
    monkeypatch.setattr(limits, "KEEP_ALIVE_SECONDS", 0.3)
    server = serve(baked, key="s3cret")
    refused = b"POST /v1/search HTTP/1.1\r\nHost: x\r\nContent-Length: 99999\r\n\r\n"
    with connect(server) as silent:
        for start in (b"GET /", HEALTH + b"GET /", refused):
            with connect(server) as dripping, pytest.raises(ConnectionError):
                dripping.sendall(start)
                for _ in range(400):
                    time.sleep(0.05)
                    dripping.sendall(b"a")
        assert is_closed(silent)


def test_idle_connections_give_way_and_a_request_at_work_does_not(
    serve, baked, passes, monkeypatch
):
    server = serve(baked)
    monkeypatch.setattr(resource, "getrlimit", lambda _: (40, 40))
    body = json.dumps({"model": "lorakiln", "prompt": "What is after Zuzu?"})
    head = f"POST /v1/completions HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}"
    passes.clear()
    with connect(server) as asking, ExitStack() as stack:
        asking.sendall(f"{head}\r\n\r\n{body}".encode())
        server.until("requests_at_work", 1)
        idle = [stack.enter_context(connect(server)) for _ in range(100)]
        assert all(map(is_closed, idle[:80]))
        assert server.http.get("/healthz").status_code == 200
        passes.set()
        assert asking.recv(12) == b"HTTP/1.1 200"


MANY = 100_000
USER = {"role": "user", "content": "Hi"}


@pytest.mark.parametrize(
    ("kind", "given"),
    [
        (ChatBody, {"messages": [{"role": "user", "content": [{}] * MANY}]}),
        (ChatBody, {"messages": [{}] * MANY}),
        (ChatBody, {"messages": [USER | {"tool_calls": [0] * MANY}]}),
        (ChatBody, {"messages": [USER], "filter": {"documents": [0] * MANY}}),
        (ChatBody, {"messages": [USER]} | dict.fromkeys(map(str, range(MANY)), 0)),
        (CompletionBody, {"prompt": [0] * MANY}),
        (ResponseBody, {"input": [{"role": "user", "content": [{}] * MANY}]}),
    ],
)
def test_a_body_of_many_mistakes_costs_little_more_than_its_json(kind, given):
    def peak(work):
        tracemalloc.start()
        work()
        try:
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    def refuse():
        with pytest.raises(ApiError):
            parse(kind, data)

    data = json.dumps({"model": "lorakiln"} | given).encode()
    assert peak(refuse) < 3 * peak(lambda: json.loads(data))
