"""Tests a bucket behind a proxy that fails as S3 does. Pauses take no real time."""

import json
import random
import threading
import time
from contextlib import closing
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace

import boto3
import pytest
import tenacity

import lorakiln
from lorakiln import StoreError, UnavailableError
from lorakiln.objects import bucket as buckets
from lorakiln.objects import retry
from lorakiln.objects.locate import locate
from lorakiln.schemas.records import File
from lorakiln.store import cache, lease
from lorakiln.store.lease import Lease
from lorakiln.store.store import Store
from tests import servers

STATUSES = {
    "InternalError": 500,
    "BadGateway": 502,
    "SlowDown": 503,
    "TooManyRequests": 429,
    "ConditionalRequestConflict": 409,
    "RequestTimeout": 400,
    "AccessDenied": 403,
}


class Handler(BaseHTTPRequestHandler):
    """`fault(method, path)` gives an error's code, `reset`, `lost reply`, `cut` or nothing."""

    protocol_version = "HTTP/1.1"

    def relay(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.close_connection = True
        self.server.requests.append(self.command)
        if (fault := self.server.fault(self.command, self.path)) in STATUSES:
            error = f"<Error><Code>{fault}</Code><Message>{fault}</Message></Error>".encode()
            return self.reply(STATUSES[fault], {"Content-Length": len(error)}, error)
        if fault == "reset":
            return None
        with closing(HTTPConnection(self.server.target)) as connection:
            headers = {name: value for name, value in self.headers.items() if name != "Expect"}
            connection.request(self.command, self.path, body, headers)
            data = (reply := connection.getresponse()).read()
        if fault != "lost reply":
            headers = {n: v for n, v in reply.getheaders() if n.lower() != "transfer-encoding"}
            self.reply(reply.status, headers, data[:-1] if fault == "cut" else data)

    def reply(self, status, headers, data):
        self.send_response_only(status)
        for name, value in (headers | {"Connection": "close"}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else data)

    do_GET = do_PUT = do_HEAD = do_DELETE = relay

    def log_message(self, *_):
        pass


@pytest.fixture
def clock(monkeypatch):
    """Moves only while a retry pauses, for retries and leases alike."""
    clock = SimpleNamespace(now=0.0, time=time.time, pauses=[])
    clock.monotonic = lambda: clock.now

    def sleep(seconds):
        clock.now += seconds
        clock.pauses.append(seconds)

    clock.sleep = sleep
    monkeypatch.setattr(retry, "LONGEST_PAUSE", 8)  # for fewer requests
    monkeypatch.setattr(tenacity.wait, "random", random.Random(0))
    for module in (retry, lease, tenacity, tenacity.nap):
        monkeypatch.setattr(module, "time", clock)
    return clock


@pytest.fixture
def proxy(bucket, s3_url, clock, monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", servers.free_port()), Handler) as server:
        server.target, server.requests = s3_url.removeprefix("http://"), []
        server.fault = lambda method, path: None
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{server.server_port}")
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def opened(objects, name):
    with objects.open(name) as stream:
        return stream.read()


def test_every_operation_outlasts_every_passing_fault(proxy, bucket):
    objects, faults = locate(bucket), []
    proxy.fault = lambda *_: faults.pop() if faults else None
    for operation, expected in (
        (lambda: objects.create("a", b"text"), True),
        (lambda: objects.read("a"), b"text"),
        (lambda: opened(objects, "a"), b"text"),
        (lambda: [entry.name for entry in objects.entries()], ["a"]),
        (lambda: objects.delete("a"), None),
    ):
        faults += [*STATUSES.keys() - {"AccessDenied"}, "reset"]
        assert (operation(), faults) == (expected, [])
    faults += ["SlowDown", "reset"] * 2
    assert (objects.entry("a"), faults) == (None, [])


def test_a_read_is_one_request_and_is_never_cut_short(proxy, bucket, monkeypatch):
    (objects := locate(bucket)).create("a", b"0123456789")
    assert objects.read("a") == opened(objects, "a") == b"0123456789"
    assert proxy.requests == ["PUT", "GET", "GET"]
    proxy.fault = lambda *_: "cut" if len(proxy.requests) % 2 == 0 else None
    monkeypatch.setattr(buckets, "BLOCK", 2)
    assert objects.read("a") == opened(objects, "a") == b"0123456789"

    proxy.fault = lambda *_: None
    with objects.open("a") as stream, pytest.raises(OSError, match="replaced while it was read"):
        assert stream.read(1) == b"0"
        objects.delete("a")
        objects.create("a", b"9876543210")
        stream.read()


def test_a_bake_outlasts_an_outage_a_conflict_and_lost_replies(proxy, clock, bake, corpus, bucket):
    spoilers = {"lease": ["lost reply"], "snapshots": ["lost reply", "ConditionalRequestConflict"]}

    def fault(method, path):
        if "/passages/" in path and clock.now < 45:
            return "SlowDown"
        left = spoilers.get(path.split("/")[-2]) if method == "PUT" else None
        return left.pop() if left else None

    proxy.fault = fault
    report = bake(corpus, bucket, max_passages=0)
    assert (report.snapshot, report.committed, clock.now > 45) == (1, True, True)
    assert (lorakiln.verify(bucket).problems, any(spoilers.values())) == ([], False)


def test_a_lasting_outage_costs_a_command_one_minute(proxy, clock, bake, corpus, bucket):
    proxy.fault = lambda _, path: "InternalError" if clock.now or "/passages/" in path else None
    with pytest.raises(UnavailableError, match=r"can't reach s3://.*tried for 6\d s"):
        bake(corpus, bucket)
    assert 60 < clock.now < 70
    assert clock.pauses[0] < clock.pauses[2] < clock.pauses[4] < clock.pauses[6]
    assert len(set(clock.pauses)) == len(clock.pauses)


def test_what_is_set_wrongly_fails_at_once(proxy, clock, bucket, monkeypatch):
    with pytest.raises(StoreError, match="the bucket missing doesn't exist"):
        lorakiln.verify("s3://missing/kiln")
    proxy.fault = lambda *_: "AccessDenied"
    with pytest.raises(StoreError, match="AccessDenied"):
        lorakiln.verify(bucket)
    assert clock.now == 0
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{servers.free_port()}")
    with pytest.raises(UnavailableError, match="check the endpoint's address"):
        lorakiln.verify(bucket)
    assert clock.now < 2


def test_a_server_that_has_answered_is_waited_for_when_it_stops_listening(proxy, clock, bucket):
    locate(bucket).entry("a")
    proxy.shutdown()
    proxy.server_close()
    with pytest.raises(UnavailableError, match="tried for 6"):
        locate(bucket).entry("a")


def test_a_servers_read_is_not_retried_past_its_timeout(proxy, clock, bucket):
    files = Store(bucket).files
    proxy.fault = lambda *_: "SlowDown"
    with pytest.raises(UnavailableError, match="can't reach"):
        cache.Cache(lambda file: (files.read(file), 1), 9, timeout=10)(File("a", "", 0))
    assert 10 - retry.LONGEST_PAUSE < clock.now <= 10


def busy():
    raise retry.TransientError("busy")


@pytest.mark.parametrize("limit", [0, 1, 10, 30])
def test_no_pause_outlasts_a_callers_limit_whatever_the_jitter(clock, caplog, limit):
    for _ in range(200):
        clock.now = 0
        with retry.retrying_for(limit), pytest.raises(UnavailableError, match="busy"):
            retry.Retries()(busy)
        assert limit - retry.LONGEST_PAUSE < clock.now <= limit
    assert set(caplog.messages) == ({"busy; trying for up to 30 s"} if limit == 30 else set())


def test_a_limit_also_holds_under_a_condition_and_a_longer_limit(clock):
    with (
        retry.retrying_for(10),
        retry.retrying_only_if(lambda: True),
        retry.retrying_for(30),
        pytest.raises(UnavailableError, match="busy"),
    ):
        retry.Retries()(busy)
    assert clock.now <= 10


def test_an_address_where_connections_time_out_is_tried_only_twice(clock):
    def unanswered():
        clock.now += 5
        raise retry.NeverReachedError("timed out")

    with pytest.raises(UnavailableError, match="check the endpoint's address"):
        retry.Retries()(unanswered)
    assert 10 < clock.now < 11


def test_a_request_is_not_repeated_once_its_condition_fails(clock):
    tried = []
    with retry.retrying_only_if(lambda: len(tried) < 3), pytest.raises(UnavailableError):
        retry.Retries()(lambda: tried.append(clock.now) or busy())
    assert len(tried) == 3


@pytest.mark.parametrize("failing", ["DELETE", "GET"])
def test_no_retry_deletes_a_file_once_the_lease_is_lost(proxy, clock, bucket, s3_url, failing):
    """Either the delete is held up, or the listing that ends the renewal before it."""
    store, rival = Store(bucket), boto3.client("s3", endpoint_url=s3_url)
    store.files.create("kept", b"")

    def fault(method, _):
        if clock.now >= 50 and method != "GET":
            key = f"{bucket.rpartition('/')[2]}/lease/00000099.json"
            rival.put_object(Bucket=servers.BUCKET, Key=key, Body=b"{}")
        return "SlowDown" if method == failing and clock.now < 75 else None

    with Lease(store, "gc") as held, pytest.raises(UnavailableError, match="took over"):
        held.acquire()
        clock.now, proxy.fault = 20, fault
        held.delete("kept")
    assert store.files.exists("kept")


def test_the_lifecycle_rule_covers_the_lease_alone(bucket):
    if not servers.is_real_s3():
        pytest.skip("moto's server doesn't check a rule")
    rules = json.loads((Path(__file__).parents[2] / "infra/policies/lifecycle.json").read_text())
    client, name = boto3.client("s3"), {"Bucket": "expiring"}
    client.create_bucket(**name)
    client.put_bucket_versioning(**name, VersioningConfiguration={"Status": "Enabled"})
    client.put_bucket_lifecycle_configuration(**name, LifecycleConfiguration=rules)
    for _ in range(2):
        with Lease(store := Store("s3://expiring/kiln"), "bake") as held:
            held.acquire()
    (rule,) = client.get_bucket_lifecycle_configuration(**name)["Rules"]
    assert rule == rules["Rules"][0]
    versions = client.list_object_versions(**name)
    old = [each for each in versions["Versions"] if not each["IsLatest"]]
    assert {each["Key"][:11] for each in old + versions["DeleteMarkers"]} == {
        rule["Filter"]["Prefix"]
    }
    current = f"kiln/{max(store.files.names('lease'))}"
    assert "Expiration" not in client.head_object(**name, Key=current)
