"""The two policies, enforced by MinIO."""

import os
import subprocess

import boto3
import pytest
from botocore.exceptions import ClientError

import lorakiln
from lorakiln.objects.locate import locate
from tests.infra.files import filled


@pytest.fixture
def become(site, s3_url, monkeypatch):
    root = f"{os.environ['AWS_ACCESS_KEY_ID']}:{os.environ['AWS_SECRET_ACCESS_KEY']}"
    environment = {
        "PATH": os.environ["PATH"],
        "HOME": str(site.folder),
        "MC_HOST_s3": s3_url.replace("//", f"//{root}@"),
        "MC_UPDATE": "off",
    }

    def become(role):
        name, policy = f"{role}-{site.bucket[:8]}", site.folder / "policy.json"
        policy.write_text(filled(f"infra/policies/{role}.json", site.bucket))
        for command in (
            ["user", "add", "s3", name, os.environ["AWS_SECRET_ACCESS_KEY"]],
            ["policy", "create", "s3", name, policy],
            ["policy", "attach", "s3", name, f"--user={name}"],
        ):
            subprocess.run(["mc", "admin", *command], env=environment, check=True)
        monkeypatch.setenv("AWS_ACCESS_KEY_ID", name)
        return boto3.Session().client("s3")

    boto3.client("s3").put_object(Bucket=site.bucket, Key="other/file", Body="private")
    return become


def assert_denied(site, *requests):
    for request, key in requests:
        with pytest.raises(ClientError, match="AccessDenied"):
            request(Bucket=site.bucket, Key=key)


def test_a_writer_can_do_all_upkeep_and_nothing_else(site, become, bake):
    site.put("lamp.txt", "Mirela polishes lamps weekly.")
    s3 = become("writer")
    assert bake(site.source, site.store, preset="gpu").passages.trained == 1
    assert not bake(site.source, site.store, preset="gpu", changed=["gone.md"]).committed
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


def test_a_reader_can_ask_and_nothing_else(site, become, bake):
    s3 = become("reader")
    answer = lorakiln.Engine(site.store).ask("What comes after Zuzu?")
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
