"""The submitting side, without a cluster. ray/test_cluster.py has it with one."""

import json
import os
import subprocess
import sys
import threading
from dataclasses import asdict
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace

import pytest
import yaml

import lorakiln
from lorakiln import ConfigError, RefusedError, UnavailableError
from lorakiln.pipelines.options import BakeOptions
from lorakiln.pipelines.submit import job
from lorakiln.pipelines.submit.client import Job
from lorakiln.pipelines.submit.command import bake_command
from lorakiln.store.store import Store
from tests.corpora import write
from tests.servers import free_port

NOWHERE = f"http://127.0.0.1:{free_port()}"


def test_the_command_means_the_same_in_a_shell_that_lacks_our_files(
    bake, config, corpus, store, tmp_path
):
    odd = "it's $HOME `x`, really.txt"
    awkward = {
        "augment": {"prompts": {"rewrite": 'Say "{text}"\n  again; $(now)\n'}, "max_pairs": None},
        "augment.endpoint": config["augment.endpoint"],
        "augment.extra_body": {"think": False, "stop": ["a,b"], "effort": "low"},
        "source": {"exclude": ["a,b", "[0-9]*"]},
    }
    bake(write(corpus, {odd: "Before."}), store, awkward)
    write(corpus, {odd: "After.", "lamp.txt": "Not named."})
    files = write(tmp_path / "ours", {"c.yaml": yaml.safe_dump(awkward), "changed": odd})
    options = {"changed": files / "changed", "dry_run": True, "deadline": "2h", "max_passages": 9}
    command = bake_command(BakeOptions(corpus, store, [files / "c.yaml", {"ask.k": 2}], **options))
    files.rename(tmp_path / "gone")
    path = {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    done = subprocess.run(
        command, shell=True, env=os.environ | path, capture_output=True, check=True
    )
    plan = json.loads(done.stdout)["plan"]
    assert [change["document"] for change in plan["documents"]] == [odd]
    assert [change["setting"] for change in plan["settings"]] == ["ask.k"]
    assert Store(store).current().number == 1


def test_a_list_too_long_for_a_command_becomes_a_full_scan():
    options = BakeOptions("a", "b", changed=list(map(str, range(30_000))))
    assert "--changed" not in bake_command(options)


@pytest.mark.parametrize(
    ("source", "config", "address"),
    [
        ("s3://key:hunter2@bucket", None, NOWHERE),
        ("docs", {"augment.endpoint": "http://me:hunter2@localhost/v1"}, NOWHERE),
        ("docs", None, "http://me:hunter2@127.0.0.1:1"),
        ("docs", None, "ray://hunter2:10001"),
    ],
    ids=["source", "endpoint", "address", "scheme"],
)
def test_a_credential_in_an_argument_goes_nowhere(source, config, address):
    with pytest.raises(ConfigError) as caught:
        lorakiln.submit(source, "store", config, address=address)
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize(
    ("status", "code", "result", "expected"),
    [
        ("FAILED", 3, {"error": {"kind": "refused", "message": "no"}}, RefusedError),
        ("FAILED", 143, {"error": {"kind": "interrupted", "message": "drained"}}, UnavailableError),
        ("FAILED", -9, None, UnavailableError),
        ("FAILED", 127, None, ConfigError),
        ("STOPPED", None, None, RefusedError),
    ],
)
def test_only_an_end_that_may_pass_is_worth_retrying(status, code, result, expected):
    with pytest.raises(expected):
        job._report(Job(submission_id="j", status=status, driver_exit_code=code), result)


def test_it_needs_only_four_light_packages(tmp_path):
    changed = write(tmp_path, {"changed": "a.md\n"}) / "changed"
    arguments = ["submit", "a", "--store", "s3://b/c", "--address", NOWHERE, "--changed", changed]
    command = [sys.executable, "-X", "importtime", "-m", "lorakiln", *arguments, "--deadline=1h"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, "can't reach Ray" in done.stderr) == (75, True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    heavy = {"torch", "ray", "numpy", "pyarrow", "s3fs", "psutil", "lxml", "chardet", "ijson"}
    heavy |= {"pytimeparse2", "tenacity", "cachetools"}
    assert ("pydantic" in imported, imported & heavy) == (True, set())


@pytest.fixture
def dashboard(monkeypatch):
    """Ray's routes for one job, which runs for ten polls."""
    monkeypatch.setattr(job, "POLL_SECONDS", 0.05)
    state = SimpleNamespace(paths=[], early="Embedding: done\n", late="", closed=threading.Event())

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            state.paths.append(self.path)
            polls = sum(path.endswith("-1") and "?" not in path for path in state.paths)
            self.send_response(200)
            self.end_headers()
            if "/logs/stream" in self.path:
                self.wfile.write(state.early.encode())
                self.rfile.read()
                state.closed.set()
            elif self.path.endswith("/logs"):
                self.reply({"logs": state.early + state.late * (polls > 10)})
            elif self.path.endswith("/jobs/"):
                self.reply([])
            else:
                self.reply({"submission_id": "j", "status": "RUNNING" if polls <= 10 else "FAILED"})

        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            self.do_GET()

        def reply(self, value):
            self.wfile.write(json.dumps(value).encode())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        state.url = f"http://127.0.0.1:{server.server_port}"
        yield state
        server.shutdown()


def test_the_log_is_downloaded_once_and_each_line_shown_once(dashboard, capsys):
    dashboard.late = 'Training: done\n{"error": {"kind": "refused", "message": "no"}}'
    with pytest.raises(RefusedError):
        lorakiln.submit("docs", "store", address=dashboard.url)
    assert capsys.readouterr().err.splitlines() == ["Embedding: done", "Training: done"]
    assert sum(path.endswith("/logs") for path in dashboard.paths) == 1
    assert dashboard.closed.wait(30)


def test_the_report_is_found_whatever_the_order_of_its_fields(dashboard, bake, corpus, store):
    report = bake(corpus, store, dry_run=True)
    dashboard.late = json.dumps(asdict(report), sort_keys=True) + '\n{"snapshot": "a log line"}\n'
    assert lorakiln.submit("docs", "store", address=dashboard.url) == report
