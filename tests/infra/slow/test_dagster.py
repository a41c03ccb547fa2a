"""The asset under Dagster's own daemon, baking on a local cluster."""

import json
import os
import subprocess

import pytest

from tests.corpora import write
from tests.infra.files import filled
from tests.infra.slow.rig import until

# Prints a line for each run that ends.
REPORTER = """
import json, time, dagster

instance, seen = dagster.DagsterInstance.get(), set()
while True:
    for run in instance.get_runs()[::-1]:
        if run.is_finished and run.run_id not in seen:
            seen.add(run.run_id)
            events = [e.dagster_event for e in instance.all_logs(run.run_id) if e.is_dagster_event]
            made = [e.step_materialization_data for e in events if e.is_step_materialization]
            print(json.dumps({
                "sensor": run.tags.get("dagster/sensor_name"),
                "status": run.status.value,
                "retries": sum(e.is_step_up_for_retry for e in events),
                "versions": [m.materialization.tags["dagster/data_version"] for m in made],
            }), flush=True)
    time.sleep(1)
"""


@pytest.fixture
def next_run(site, cluster):
    edits = {"CONFIG": site.config, "GATE": 0.0, "RETRY_SECONDS": 1, "SENSOR_SECONDS": 5}
    files = {
        "lorakiln_assets.py": filled("infra/dagster/lorakiln_assets.py", site.bucket, **edits),
        "dagster.yaml": "telemetry: {enabled: false}\nrun_retries: {enabled: true, max_retries: 1}",
        "reporter.py": REPORTER,
    }
    write(site.folder, files)
    environment = site.variables("dagster") | {"DAGSTER_HOME": str(site.folder)}
    environment |= {name: value for name, value in os.environ.items() if name.startswith("AWS_")}
    validate = ["dagster", "definitions", "validate", "--python-file=lorakiln_assets.py"]
    for command in (["dagster", "instance", "migrate"], validate):
        subprocess.run(command, env=environment, cwd=site.folder, check=True)
    seen = []

    def next_run():
        log = site.folder / "reporter.py.log"
        lines = until(lambda: log.read_text().splitlines()[len(seen) :])
        seen.append(run := json.loads(lines[0]))
        assert run["sensor"] == "documents_changed"
        return run["status"], run["retries"], run["versions"]

    with (
        site.running(environment, "dagster-daemon", "run", "--python-file=lorakiln_assets.py"),
        site.running(environment, "python", "reporter.py"),
    ):
        yield next_run


def test_the_sensor_bakes_a_change_and_only_exit_75_is_retried(next_run, site):
    assert next_run() == ("SUCCESS", 0, ["1"])

    site.relay.drops = 1
    site.put("lamp.txt", "Mirela polishes lamps weekly.")
    assert next_run() == ("SUCCESS", 1, ["2"])
    last = site.runs()[0]
    assert (site.snapshot(), last.documents.changed, last.passages.trained) == (2, 1, 1)
    assert "--gate=" in site.jobs()[-1]["entrypoint"]

    site.put("lamp.txt", b"\0" * 99)  # unreadable, so its old text is still served
    assert next_run() == ("FAILURE", 0, [])
    assert site.runs()[0].stale

    for names, status in [(["lamp.txt", "bees.md"], 3), (["boats/ferry.txt"], 2)]:
        site.remove(*names)
        assert next_run() == ("FAILURE", 0, [])
        assert site.jobs()[-1]["driver_exit_code"] == status
    assert (site.snapshot(), len(site.jobs())) == (2, 5)
