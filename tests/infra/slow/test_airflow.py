"""The DAG under Airflow's own scheduler, baking on a local cluster."""

import subprocess
import threading
from contextlib import ExitStack
from urllib.parse import quote

import pytest

from tests import servers
from tests.corpora import write
from tests.infra.files import filled
from tests.infra.slow.rig import call, until

DAG = "dags/lorakiln_refresh"


class Airflow:
    def __init__(self, url):
        self.url = url
        self.token = until(lambda: call(f"{url}/auth/token"))["access_token"]

    def ask(self, path, body=None, method=None):
        return call(f"{self.url}/api/v2/{path}", body, method, self.token)

    def asset(self, name):
        return next(a["id"] for a in self.ask("assets")["assets"] if a["name"] == name)

    def published(self):
        events = self.ask(f"assets/events?asset_id={self.asset('lorakiln_store')}")
        return [event["extra"] for event in events["asset_events"]]

    def start(self):
        def runs():
            found = self.ask(f"{DAG}/dagRuns?run_type=asset_triggered")["dag_runs"]
            return {run["dag_run_id"] for run in found}

        before = runs()
        self.ask("assets/events", {"asset_id": self.asset("lorakiln_documents")})
        (id,) = until(lambda: runs() - before)
        return f"{DAG}/dagRuns/{quote(id)}"

    def refresh(self):
        return self.outcome(self.start())

    def outcome(self, run):
        """Each task's state and number of tries."""
        until(lambda: self.ask(run)["state"] in ("success", "failed"))
        tasks = self.ask(f"{run}/taskInstances")["task_instances"]
        return {task["task_id"]: (task["state"], task["try_number"]) for task in tasks}


@pytest.fixture
def airflow(site, cluster):
    edits = {"CONFIG": site.config, "GATE": 0.0, "RETRY_DELAY": "timedelta(seconds=1)"}
    dag = filled("infra/airflow/lorakiln_refresh.py", site.bucket, **edits)
    write(site.folder, {"airflow/dags/lorakiln_refresh.py": dag})
    url = f"http://127.0.0.1:{(port := servers.free_port())}"
    environment = site.variables("airflow") | {
        "AIRFLOW__API__BASE_URL": url,
        "AIRFLOW__CORE__DAGS_ARE_PAUSED_AT_CREATION": "false",
        "AIRFLOW__CORE__LOAD_EXAMPLES": "false",
        "AIRFLOW__CORE__PARALLELISM": "1",
        "AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_ALL_ADMINS": "true",
        "SCARF_ANALYTICS": "false",
    }
    for command in (["db", "migrate"], ["dags", "reserialize"]):
        subprocess.run(["airflow", *command], env=environment, cwd=site.folder, check=True)
    with ExitStack() as stack:
        server = ["api-server", "--host=127.0.0.1", f"--port={port}"]
        stack.enter_context(site.running(environment, "airflow", *server))
        airflow = Airflow(url)
        stack.enter_context(site.running(environment, "airflow", "scheduler", "--skip-serve-logs"))
        yield airflow


def test_the_dag_bakes_a_change_skips_without_one_and_retries_only_exit_75(airflow, site, endpoint):
    # A new DAG makes up for the last night.
    (night, *_) = until(lambda: airflow.ask(f"{DAG}/dagRuns?run_type=scheduled")["dag_runs"])
    tasks = airflow.outcome(f"{DAG}/dagRuns/{quote(night['dag_run_id'])}")
    assert tasks.pop("plan") == ("success", 1)
    assert {state for state, _ in tasks.values()} == {"skipped"}
    assert [(run.committed, run.error) for run in site.runs()] == [(False, None), (True, None)]

    site.put("lamp.txt", "Mirela polishes lamps weekly.")
    site.relay.drops = 1
    done = ("success", 1)
    assert airflow.refresh() == {
        "plan": ("success", 2),
        "bake": done,
        "gate": done,
        "publish": done,
    }
    (summary,) = airflow.published()
    assert (site.snapshot(), summary["snapshot"]) == (2, 2)
    assert (summary["documents"]["changed"], summary["passages"]["trained"]) == (1, 1)
    assert "--gate=" in site.jobs()[-1]["entrypoint"]

    release = threading.Event()
    endpoint.requests.clear()
    endpoint.script = lambda prompt: release.wait(600) and servers.next_word_pairs(prompt)
    site.put("lamp.txt", "Mirela sells lamps daily.")
    try:
        run = airflow.start()
        until(lambda: endpoint.requests)
        airflow.ask(run, {"state": "failed"}, "PATCH")
        until(lambda: site.jobs()[-1]["status"] == "STOPPED", 120)
    finally:
        release.set()

    site.put("lamp.txt", b"\0" * 99)  # unreadable, so its old text is still served
    assert ("failed", 1) in airflow.refresh().values()
    assert site.runs()[0].stale

    for names, status in [(["lamp.txt", "bees.md"], 3), (["boats/ferry.txt"], 2)]:
        site.remove(*names)
        assert airflow.refresh()["plan"] == ("failed", 1)
        assert site.jobs()[-1]["driver_exit_code"] == status
    assert (site.snapshot(), len(airflow.published())) == (2, 1)
