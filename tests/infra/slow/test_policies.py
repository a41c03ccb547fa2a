"""The policies, enforced by MinIO."""

import json
import subprocess
import sys

import pytest
from botocore.exceptions import ClientError

import lorakiln
from lorakiln.objects.locate import locate
from tests.infra.files import GPU_PRESET, container, manifest


def assert_denied(site, *requests):
    for request, key in requests:
        with pytest.raises(ClientError, match="AccessDenied"):
            request(Bucket=site.bucket, Key=key)


def test_a_writer_can_do_all_upkeep_and_nothing_else(site, become, plain_bake):
    site.put("lamp.txt", "Mirela polishes lamps weekly.")
    s3 = become("writer")
    assert plain_bake(site.source, site.store, preset=GPU_PRESET).passages.trained == 1
    assert not plain_bake(site.source, site.store, preset=GPU_PRESET, changed=["gone.md"]).committed
    assert lorakiln.rollback(site.store, to=1).committed
    assert lorakiln.gc(site.store, keep=1).files
    erased = lorakiln.erase("bees.md", site.store)
    assert erased.files
    assert erased.warnings == []
    assert lorakiln.verify(site.store).problems == []
    assert locate(site.store).keeps_versions() is False
    assert locate(site.store).entry("missing") is None
    assert locate(site.store).create("big", bytes(110 << 20))
    assert "-" in locate(site.store).entry("big").tag  # so it went in parts
    assert_denied(
        site,
        (s3.delete_object, "kiln/snapshots/00000001.json"),
        (s3.put_object, "docs/lamp.txt"),
        (s3.delete_object, "docs/lamp.txt"),
        (s3.get_object, "other/file"),
        (s3.put_object, "other/file"),
    )


def test_a_reader_can_ask_and_nothing_else(site, become, plain_bake):
    s3 = become("reader")
    answer = lorakiln.Engine(site.store).ask("What is after Zuzu?")
    assert any(source.adapter_uri and source.weight for source in answer.sources)
    assert locate(site.store).entry("missing") is None
    with pytest.raises(FileNotFoundError):
        locate(site.store).read("missing")
    with pytest.raises(lorakiln.StoreError):
        lorakiln.erase("bees.md", site.store)
    assert_denied(
        site,
        (s3.put_object, "kiln/snapshots/00000002.json"),
        (s3.delete_object, "kiln/lorakiln.store"),
        (s3.get_object, "docs/lamp.txt"),
        (s3.get_object, "other/file"),
    )


def test_the_gc_job_runs_as_a_writer_and_keeps_a_week(site, become, plain_bake):
    for number in range(11):
        site.put("lamp.txt", f"Mirela trims {number} lamps.")
        plain_bake(site.source, site.store, preset=GPU_PRESET, max_passages=0)
    become("writer")
    pod = container(manifest("gc", site.bucket))
    command = [sys.executable, "-m", *pod["command"], *pod["args"]]
    assert json.loads(subprocess.check_output(command))["oldest"] == 1
    report = json.loads(subprocess.check_output([*command, "--keep-for=0"]))
    assert (report["oldest"], report["files"] > 0) == (3, True)
