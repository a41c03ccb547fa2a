"""The Deployment's command, on MinIO with the reader's policies, scraped by a real Prometheus."""

import os
import re
import shutil
import subprocess
import sys
from contextlib import contextmanager
from urllib.error import HTTPError

import pytest
from botocore.exceptions import ClientError

from tests.infra.files import ROOT, alerts, container, filled, server_objects, variables
from tests.infra.slow.rig import TOOLS, call, until
from tests.servers import free_port

KEY = "a-key-for-this-test"
QUESTION = {
    "model": "lorakiln",
    "messages": [{"role": "user", "content": "What is after Zuzu?"}],
}


def pod_of(site, **objects):
    """Returns the container, its command and its environment, with a folder for each volume."""
    pod = container(server_objects(site.bucket)["Deployment"])
    given = variables(pod, {f"lorakiln-{name}": data for name, data in objects.items()})
    volumes = {"HF_HOME": str(site.folder / "models"), "HOME": str(site.folder)}
    environment = os.environ | given | volumes | {"AWS_DEFAULT_REGION": "us-east-1"}
    return pod, [sys.executable, "-m", *pod["command"], *pod["args"]], environment


@contextmanager
def serving(site, *flags, **objects):
    pod, command, environment = pod_of(site, server={"api-key": KEY}, **objects)
    url = f"http://127.0.0.1:{(port := free_port())}"
    command += flags
    with site.running(environment, *command, "--host=127.0.0.1", f"--port={port}") as process:
        until(lambda: process.poll() is not None or call(url + probed(pod, "startup")))
        assert process.poll() is None, (site.folder / "-m.log").read_text()
        yield pod, url, process


def probed(pod, kind):
    return pod[f"{kind}Probe"]["httpGet"]["path"]


def test_an_empty_key_starts_no_server(site):
    _, command, environment = pod_of(site, server={"api-key": ""})
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=120)
    assert (done.returncode, "set LORAKILN_API_KEY" in done.stderr) == (2, True)


def test_a_reader_serves_passes_its_probes_and_stops_cleanly(site, become):
    become("reader")
    with serving(site) as (pod, url, process):
        assert all(call(url + probed(pod, kind)) for kind in ("liveness", "readiness"))
        assert call(f"{url}/v1/chat/completions", QUESTION, token=KEY)["snapshot"] == 1
        for route in ("/metrics", "/v1/models"):
            with pytest.raises(HTTPError, match="401"):
                call(url + route)
        process.terminate()
        assert process.wait(60) == 0


def test_prometheus_finds_what_the_alerts_read_and_the_log_outlives_the_pod(
    site, become, config, plain_bake, monkeypatch
):
    monkeypatch.setenv("LORAKILN_ALLOW", closed := f"http://127.0.0.1:{free_port()}/v1")
    settings = {"ask.reader": config["ask.reader"], "ask.adapter_endpoint": closed}
    plain_bake(site.source, site.store, settings)  # each has metrics of its own
    s3 = become("reader", "questions")
    (keys := site.folder / "keys.yaml").write_text(
        "- {name: other, key: another-key-for-this-test}"
    )
    log = {"log": f"s3://{site.bucket}/questions"}
    with serving(site, f"--keys={keys}", questions=log) as (_, url, process):
        call(f"{url}/v1/chat/completions", QUESTION, token=KEY)
        with prometheus(site, url) as api:
            until(lambda: call(f"{api}/query?query=up==1")["data"]["result"], 60)
            read = re.findall(r"lorakiln_\w+", str([rule["expr"] for rule in alerts().values()]))
            assert set(read) <= set(call(f"{api}/label/__name__/values")["data"])
            assert call(f"{api}/label/job/values")["data"] == ["lorakiln-server"]
        process.terminate()
        assert process.wait(60) == 0
    logged = s3.list_objects_v2(Bucket=site.bucket, Prefix="questions/")["Contents"]
    assert any(each["Key"].endswith(".parquet") for each in logged)
    with pytest.raises(ClientError, match="AccessDenied"):
        s3.put_object(Bucket=site.bucket, Key="kiln/snapshots/00000003.json")


@contextmanager
def prometheus(site, target):
    config = filled("infra/monitoring/prometheus.yaml").replace("30s", "2s")
    config = config.replace("127.0.0.1:8000", target.removeprefix("http://"))
    (site.folder / "prometheus.yaml").write_text(config)
    (site.folder / "api-key").write_text(KEY)
    shutil.copy(ROOT / "infra/monitoring/alerts.yaml", site.folder)
    address = f"127.0.0.1:{free_port()}"
    options = ["--config.file=prometheus.yaml", f"--web.listen-address={address}"]
    with site.running(
        {}, TOOLS / "prometheus/bin/prometheus", *options, "--storage.tsdb.path=tsdb"
    ):
        yield f"http://{address}/api/v1"
