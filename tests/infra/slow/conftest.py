import json
import os
import subprocess
import uuid

import boto3
import pytest

from tests import corpora
from tests.clusters import ray_cluster
from tests.infra.files import GPU_PRESET, filled
from tests.infra.slow.rig import Site, relay


@pytest.fixture
def site(s3_url, monkeypatch, plain_config, plain_bake, tmp_path):
    """A bucket of its own, with documents that are baked already."""
    monkeypatch.setenv("AWS_ENDPOINT_URL", s3_url)
    site = Site(f"b{uuid.uuid4().hex}", plain_config, tmp_path)
    boto3.client("s3").create_bucket(Bucket=site.bucket)
    for name, text in corpora.DOCUMENTS.items():
        site.put(name, text)
    plain_bake(site.source, site.store, preset=GPU_PRESET)
    return site


@pytest.fixture
def become(site, s3_url, monkeypatch):
    """Makes this process a MinIO user that has the named policies."""
    root = f"{os.environ['AWS_ACCESS_KEY_ID']}:{os.environ['AWS_SECRET_ACCESS_KEY']}"
    environment = {
        "PATH": os.environ["PATH"],
        "HOME": str(site.folder),
        "MC_HOST_s3": s3_url.replace("//", f"//{root}@"),
        "MC_UPDATE": "off",
    }

    def admin(*command):
        subprocess.run(["mc", "admin", *command], env=environment, check=True)

    def become(*policies):
        name, file = f"{policies[0]}-{site.bucket[:8]}", site.folder / "policy.json"
        admin("user", "add", "s3", name, os.environ["AWS_SECRET_ACCESS_KEY"])
        for policy in policies:
            file.write_text(filled(f"infra/policies/{policy}.json", site.bucket))
            admin("policy", "create", "s3", f"{name}-{policy}", file)
            admin("policy", "attach", "s3", f"{name}-{policy}", f"--user={name}")
        monkeypatch.setenv("AWS_ACCESS_KEY_ID", name)
        return boto3.Session().client("s3")

    boto3.client("s3").put_object(Bucket=site.bucket, Key="other/file", Body="private")
    return become


@pytest.fixture(scope="session")
def _cluster(s3_url):
    with ray_cluster() as cluster:
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("AWS_ENDPOINT_URL", s3_url)
            cluster.start_head("--num-cpus=0")
            cluster.start_worker(cpus=2)
        yield cluster


@pytest.fixture
def cluster(_cluster, site, monkeypatch):
    """Also gives the site's programs their way to it, and checks what they gave away."""
    monkeypatch.setenv("RAY_AUTH_TOKEN", _cluster.token)
    with relay(_cluster.url) as site.relay:
        site.environment = {
            "HOME": str(site.folder),
            "PYTHONPATH": str(_cluster.folder / "guard"),
            "OUTSIDE_LOG": str(_cluster.folder / "outside.log"),
            "RAY_API_SERVER_ADDRESS": site.relay.url,
            "RAY_AUTH_TOKEN": _cluster.token,
        }
        yield _cluster
        jobs = json.dumps(site.jobs())
    assert _cluster.outside() == ""
    written = [path.read_bytes() for path in site.folder.rglob("*") if path.is_file()]
    written += [jobs.encode(), corpora.contents(site.store).encode()]
    for secret in (_cluster.token, os.environ["AWS_SECRET_ACCESS_KEY"]):
        assert not any(secret.encode() in data for data in written)
