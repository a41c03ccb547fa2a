"""The commands of the Kubernetes manifests, on a local cluster. moto stands in for AWS's events."""

import os
import shlex
import subprocess
import sys

import boto3
import pytest

from lorakiln.pipelines.submit.client import JobsClient
from tests import servers
from tests.infra.files import ROOT, container, filled, manifest
from tests.infra.slow.rig import until

NO_GATE = "--gate=0"  # the tiny model answers no probe


def settings(site):
    return [f"--set={key}={'' if v is None else v}" for key, v in site.config.items()]


def run_pod(site, name, options=(NO_GATE,), **variables):
    """With no torch and no Ray, as in Dagster's environment."""
    pod = container(manifest(name, site.bucket))
    command = [word.replace("/opt/lorakiln", f"{ROOT}/infra/aws") for word in pod["command"]]
    with (site.folder / "pod.log").open("a") as log:
        return subprocess.run(
            [*command, *pod["args"], *settings(site), *options],
            env=site.variables("dagster") | variables,
            cwd=site.folder,
            stdout=log,
            stderr=log,
        ).returncode


@pytest.fixture
def aws(site, cluster):
    url = f"http://127.0.0.1:{(port := servers.free_port())}"
    command = [sys.executable, "-mmoto.server", "-H", "127.0.0.1", "-p", str(port)]
    with site.running(site.environment, *command):
        until(lambda: "Running on" in (site.folder / "-mmoto.server.log").read_text())
        yield url


def test_the_nightly_job_bakes_and_its_retry_takes_the_report(site, cluster):
    site.put("lamp.txt", "Mirela polishes lamps weekly.")
    assert (run_pod(site, "cronjob"), run_pod(site, "cronjob")) == (0, 0)
    assert (site.snapshot(), len(site.jobs())) == (2, 1)


def test_a_nightly_bake_below_its_gate_fails_for_good_and_commits_nothing(site, cluster):
    site.put("lamp.txt", "Mirela polishes lamps weekly.")
    assert (run_pod(site, "cronjob", options=()), site.snapshot()) == (3, 1)
    assert "the gate asks for 20.0%" in site.runs()[0].error.message


def test_the_ray_jobs_entrypoint_bakes(site, cluster):
    site.put("lamp.txt", "Mirela polishes lamps weekly.")
    entrypoint = manifest("rayjob", site.bucket)["spec"]["entrypoint"]
    entrypoint = entrypoint.replace("lorakiln-retry", shlex.quote(f"{ROOT}/infra/retry.sh"))
    api = JobsClient(cluster.url)
    api.start(site.bucket, f"{entrypoint} {NO_GATE} {shlex.join(settings(site))}", {})
    until(lambda: api.job(site.bucket).has_ended)
    assert (api.job(site.bucket).status, site.snapshot()) == ("SUCCEEDED", 2)
    assert site.runs()[0].stages["train"].nodes == 1


def test_an_event_is_deleted_only_after_its_bake(site, aws):
    s3, sqs, stacks = (boto3.client(n, endpoint_url=aws) for n in ("s3", "sqs", "cloudformation"))
    template = filled("infra/aws/events.yaml", site.bucket)
    stacks.create_stack(StackName="events", TemplateBody=template)
    s3.create_bucket(Bucket=site.bucket)
    s3.put_bucket_notification_configuration(
        Bucket=site.bucket, NotificationConfiguration={"EventBridgeConfiguration": {}}
    )
    queue = sqs.get_queue_url(QueueName="lorakiln-changes")["QueueUrl"]
    variables = {name: value for name, value in os.environ.items() if name.startswith("AWS_")}
    variables["AWS_ENDPOINT_URL"] = aws

    def drain():
        """The exit status, and how many messages are then visible and hidden."""
        status = run_pod(site, "events", **variables)
        counts = sqs.get_queue_attributes(QueueUrl=queue, AttributeNames=["All"])["Attributes"]
        visible = "ApproximateNumberOfMessages"
        return status, int(counts[visible]), int(counts[f"{visible}NotVisible"])

    s3.put_object(Bucket=site.bucket, Key="kiln/lease/00000009.json")
    assert (drain(), site.jobs()) == ((0, 0, 0), [])

    site.put("new lamp.txt", "Mirela polishes lamps weekly.")
    site.put("bees.md", "No event tells of this.")
    s3.put_object(Bucket=site.bucket, Key="docs/new lamp.txt")
    site.relay.drops = 1
    assert drain() == (75, 1, 0)
    assert drain() == (0, 0, 0)
    documents = site.runs()[0].documents
    assert (site.snapshot(), documents.added, documents.changed) == (2, 1, 0)

    s3.put_object(Bucket=site.bucket, Key="docs/bees.md")
    variables["RAY_AUTH_TOKEN"] = "0" * 64
    assert drain() == (2, 0, 1)
