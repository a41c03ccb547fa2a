"""OpenLineage's real client, against a collector on loopback."""

import json
import os
import threading
import uuid
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest

import lorakiln
from lorakiln import ConfigError, InputError, UnavailableError
from lorakiln.pipelines import bake as baking
from lorakiln.pipelines import openlineage
from lorakiln.pipelines.submit.client import JobsClient
from tests.corpora import write
from tests.lakehouse import ROWS, Delta, Iceberg
from tests.servers import free_port

RUN, ROOT = str(uuid.uuid4()), str(uuid.uuid4())


@pytest.fixture
def collector(monkeypatch):
    state = SimpleNamespace(events=[], keys=set(), status=200, open=threading.Event())
    state.open.set()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            event = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            state.open.wait()
            state.events.append(event)
            state.keys.add(self.headers["Authorization"])
            self.send_response(state.status)
            self.end_headers()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        state.url = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setattr(openlineage, "WAIT_SECONDS", 60)
        os.environ["OPENLINEAGE_URL"] = state.url
        yield state
        state.open.set()
        for thread in threading.enumerate():
            if thread.name == "lorakiln-lineage":
                thread.join()
        server.shutdown()
    for name in [name for name in os.environ if name.startswith("OPENLINEAGE_")]:
        del os.environ[name]  # the client sets some itself


@pytest.fixture
def index(bake):
    return partial(bake, max_passages=0)


def states(collector):
    return [event["eventType"] for event in collector.events]


def datasets(listed):
    return {
        (each["namespace"], each["name"]): each["facets"].get("version", {}).get("datasetVersion")
        for each in listed
    }


def test_a_bake_names_its_inputs_its_store_and_their_versions(collector, index, corpus, bucket):
    os.environ |= {"OPENLINEAGE_NAMESPACE": "corp", "OPENLINEAGE_API_KEY": "hunter2"}
    delta, iceberg = Delta(corpus / "faq"), Iceberg(corpus.parent / "tips", {"t1": "A tip."})
    delta.delete(ROWS["r0"])
    for _ in range(2):  # the second reads neither table
        index([corpus, iceberg.folder], bucket)
    assert states(collector) == ["START", "COMPLETE"] * 2
    runs = [event["run"]["runId"] for event in collector.events]
    assert runs[0] == runs[1] != runs[2] == runs[3]
    for event in collector.events[1::2]:
        assert datasets(event["inputs"]) == {
            ("file", str(corpus)): None,
            ("file", str(delta.folder)): "1",
            ("file", str(iceberg.folder)): iceberg.version,
        }
        assert datasets(event["outputs"]) == {tuple(bucket.rsplit("/", 1)): "1"}
        assert event["job"]["namespace"] == "corp"
        assert event["job"]["name"] == f"lorakiln.bake:{bucket}"
        assert event["run"]["facets"]["processing_engine"]["version"] == lorakiln.__version__
    assert collector.keys == {"Bearer hunter2"}
    assert "hunter2" not in json.dumps(collector.events)


def test_errors_and_stale_documents_fail_and_an_interrupt_aborts(
    collector, index, corpus, store, monkeypatch
):
    with pytest.raises(InputError):
        index(corpus / "missing", store)
    index(corpus, store)
    index(write(corpus, {"lamp.txt": b"\x89PNG\r\n\x1a\n"}), store)

    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(baking, "make_plan", interrupt)
    with pytest.raises(KeyboardInterrupt):
        index(corpus, store)
    assert states(collector)[1::2] == ["FAIL", "COMPLETE", "FAIL", "ABORT"]
    missing, stale = (collector.events[n]["run"]["facets"]["errorMessage"] for n in (1, 5))
    assert "no such file" in missing["message"]
    assert "stale documents: 1" in stale["message"]


def ids(run, namespace, name):
    return {"run": {"runId": run}, "job": {"namespace": namespace, "name": name}}


@pytest.mark.parametrize(
    "variables",
    [
        {"PARENT_ID": f"air://flow/dag.task/{RUN}", "ROOT_PARENT_ID": f"air://flow/dag/{ROOT}"},
        {
            "CONTEXT": json.dumps(
                {
                    "parent": ids(RUN, "air://flow", "dag.task")
                    | {"root": ids(ROOT, "air://flow", "dag")}
                }
            )
        },
    ],
    ids=["ids", "context"],
)
def test_the_orchestrators_run_is_the_parent(variables, collector, index, corpus, store):
    os.environ |= {f"OPENLINEAGE_{name}": value for name, value in variables.items()}
    index(corpus, store)
    start, end = (event["run"]["facets"]["parent"] for event in collector.events)
    assert start == end
    assert (end["run"]["runId"], end["root"]["run"]["runId"]) == (RUN, ROOT)
    assert (end["job"]["namespace"], end["job"]["name"]) == ("air://flow", "dag.task")
    assert end["root"]["job"]["name"] == "dag"


def test_a_malformed_parent_costs_only_its_facet(collector, index, corpus, store, caplog):
    os.environ["OPENLINEAGE_PARENT_ID"] = "airflow/dag/yesterday"
    index(corpus, store)
    assert states(collector) == ["START", "COMPLETE"]
    assert "NAMESPACE/JOB/UUID" in caplog.text


def test_nothing_is_sent_unasked_or_by_a_dry_run(collector, index, corpus, store, caplog):
    index(corpus, store, dry_run=True)
    with pytest.raises(ConfigError):
        index("memory://me:hunter2@bucket", store)
    os.environ["OPENLINEAGE_DISABLED"] = "true"
    index(corpus, store)
    del os.environ["OPENLINEAGE_DISABLED"], os.environ["OPENLINEAGE_URL"]
    index(corpus, store)
    assert (collector.events, "OpenLineage" in caplog.text) == ([], False)


@pytest.mark.parametrize("fault", ["refuses", "down", "no url", "hangs"])
def test_a_failing_collector_neither_fails_nor_holds_up_a_bake(
    fault, collector, index, corpus, store, caplog, monkeypatch
):
    collector.status = 401
    urls = {"down": f"http://127.0.0.1:{free_port()}", "no url": "http://"}
    url = urls.get(fault, collector.url).replace("//", "//me:hunter2@")
    transport = {"type": "http", "url": url, "timeout": 600, "retry": {"total": 0}}
    del os.environ["OPENLINEAGE_URL"]
    os.environ["OPENLINEAGE__TRANSPORT"] = json.dumps(transport)
    if fault == "hangs":
        collector.open.clear()
        monkeypatch.setattr(openlineage, "WAIT_SECONDS", 0.1)
    assert index(corpus, store).committed
    assert len(collector.events) == (2 if fault == "refuses" else 0)
    assert "OpenLineage" in caplog.text
    assert "hunter2" not in caplog.text


def test_a_submitted_job_gets_the_parent_but_no_key_and_a_retry_finds_it(
    collector, monkeypatch, caplog
):
    started = []

    def start(self, id, command, environment):
        started.append((id, environment))
        raise UnavailableError("enough")

    monkeypatch.setattr(JobsClient, "jobs", lambda self: [])
    monkeypatch.setattr(JobsClient, "start", start)
    os.environ["OPENLINEAGE_API_KEY"] = "hunter2"
    for run, url in ((RUN, collector.url), (ROOT, collector.url.replace("//", "//me:hunter2@"))):
        os.environ |= {"OPENLINEAGE_PARENT_ID": f"airflow/dag/{run}", "OPENLINEAGE_URL": url}
        with pytest.raises(UnavailableError, match="enough"):
            lorakiln.submit("docs", "store", address=collector.url)
    (first, environment), (second, _) = started
    assert first == second
    assert environment["OPENLINEAGE_PARENT_ID"] == f"airflow/dag/{RUN}"
    assert environment["OPENLINEAGE_URL"] == collector.url
    assert "hunter2" not in str(started) + caplog.text
    assert ("OPENLINEAGE_API_KEY" in caplog.text, collector.events) == (True, [])
