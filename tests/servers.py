"""The servers that tests start on loopback: S3, and a scripted OpenAI-compatible endpoint."""

import json
import os
import re
import shutil
import socket
import subprocess
import sys
import threading
import time
from contextlib import closing, contextmanager, suppress
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count, pairwise

import boto3
import pytest
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

BUCKET = "tests"
_PORTS = count(20_000 + os.getpid() % 50 * 200)
_REFUSED, _DROPPED = ("passages", "augmentations"), ("lease", "adapters", "manifests", "snapshots")


def free_port():
    """Below those that the system hands out, so that nothing takes it before its server binds."""
    while True:
        port = next(_PORTS)
        with socket.socket() as probe, suppress(OSError):
            probe.bind(("127.0.0.1", port))
            return port


@contextmanager
def s3_server(folder):
    address = f"127.0.0.1:{(port := free_port())}"
    if shutil.which("minio"):
        command = ["minio", "server", str(folder), "--address", address]
    elif os.environ.get("LORAKILN_TEST_REQUIRE_MINIO"):
        pytest.fail("LORAKILN_TEST_REQUIRE_MINIO is set, but minio isn't on PATH")
    else:
        command = [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(port)]
    environment = os.environ | {
        "HOME": str(folder.parent),
        "MINIO_ROOT_USER": os.environ["AWS_ACCESS_KEY_ID"],
        "MINIO_ROOT_PASSWORD": os.environ["AWS_SECRET_ACCESS_KEY"],
        "MINIO_KMS_SECRET_KEY": f"testing:{'A' * 43}=",
        "MINIO_UPDATE": "off",
        "MINIO_BROWSER": "off",
        "MINIO_CALLHOME_ENABLE": "off",
    }
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, env=environment, **quiet) as process:
        try:
            _create_bucket(f"http://{address}")
            yield f"http://{address}"
        finally:
            process.kill()


def _create_bucket(url):
    client = boto3.Session().client(
        "s3", endpoint_url=url, config=Config(retries={"max_attempts": 0})
    )
    for _ in range(300):
        try:
            return client.create_bucket(Bucket=BUCKET)
        except (BotoCoreError, ClientError):
            time.sleep(0.2)
    pytest.fail("the S3 server didn't start")


def next_word_pairs(prompt):
    """Stands in for a model: asks which word follows each of the text's first words."""
    text = re.search(r"^Text: (.*)", prompt, re.MULTILINE)
    if not text:
        return "Indeed, " + prompt.partition("\n")[0]
    words = re.findall(r"\w+", text[1])
    pairs = pairwise(words[:4])
    return "\n".join(f"Q: What is after {word}?\nA: {after}" for word, after in pairs)


def completion(content, finish_reason="stop", **message):
    message = {"role": "assistant", "content": content} | message
    usage = {"completion_tokens": len(str(content or "").split())}
    return {"choices": [{"message": message, "finish_reason": finish_reason}], "usage": usage}


DRIP = object()
"""A reply that comes byte by byte, until the client hangs up."""


class Endpoint(ThreadingHTTPServer):
    """`script(prompt)` gives the reply's text, its body, DRIP, or a status, headers and a body.

    The last may be left out. A script finds the rest of its request in `current`.
    """

    daemon_threads = True
    request_queue_size = 256

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.script = next_word_pairs
        self.requests = []
        self._local = threading.local()

    @property
    def current(self):
        return self._local.request

    def reply(self, request):
        self._local.request = request
        return self.script(request["messages"][0]["content"])

    def handle_error(self, request, client_address):
        if not isinstance(sys.exception(), ConnectionError):  # a client that gave up
            super().handle_error(request, client_address)


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append(request | {"key": self.headers["Authorization"]})
        if (reply := self.server.reply(request)) is DRIP:
            return self._drip()
        if not isinstance(reply, tuple):
            reply = 200, {}, completion(reply) if isinstance(reply, str) else reply
        status, headers, body = (*reply, {"error": {"message": "scripted failure"}})[:3]
        data = json.dumps(body).encode()
        self.send_response(status)
        headers = headers | {"Content-Type": "application/json", "Content-Length": len(data)}
        for name, value in headers.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(data)

    def _drip(self):
        self.send_response(200)
        self.end_headers()
        for _ in range(600):
            self.wfile.write(b" ")
            time.sleep(0.05)

    def log_message(self, *_):
        pass


@contextmanager
def endpoint_server():
    with Endpoint() as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


def is_real_s3():
    return bool(shutil.which("minio"))


class _FlakyHandler(BaseHTTPRequestHandler):
    """Spoils the first write to some folders with a 503, and to others by losing the reply."""

    protocol_version = "HTTP/1.1"

    def relay(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        folder = next((f for f in (*_REFUSED, *_DROPPED) if f"/{f}/" in self.path), None)
        spoil = self.command == "PUT" and folder and folder not in self.server.spoiled
        if spoil:
            self.server.spoiled.add(folder)
        if spoil and folder in _REFUSED:
            return self.send_error(503)
        with closing(HTTPConnection(self.server.target)) as connection:
            headers = {name: value for name, value in self.headers.items() if name != "Expect"}
            connection.request(self.command, self.path, body, headers)
            reply = connection.getresponse()
            data = reply.read()
        self.close_connection = True
        if not spoil:
            self.send_response_only(reply.status)
            length = reply.getheader("Content-Length", len(data))
            kept = [(n, v) for n, v in reply.getheaders() if n.lower() in ("etag", "last-modified")]
            for name, value in [*kept, ("Content-Length", length), ("Connection", "close")]:
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(data)

    do_GET = do_PUT = do_HEAD = do_DELETE = relay

    def log_message(self, *_):
        pass


@contextmanager
def flaky_proxy(url):
    with ThreadingHTTPServer(("127.0.0.1", 0), _FlakyHandler) as server:
        server.url = f"http://127.0.0.1:{server.server_port}"
        server.target, server.spoiled = url.removeprefix("http://"), set()
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
