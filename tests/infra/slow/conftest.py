import json
import os
import uuid

import boto3
import pytest

from tests import corpora
from tests.clusters import ray_cluster
from tests.infra.slow.rig import Site, relay


@pytest.fixture
def site(s3_url, monkeypatch, config, bake, tmp_path):
    """A bucket of its own, with documents that are baked already."""
    monkeypatch.setenv("AWS_ENDPOINT_URL", s3_url)
    site = Site(f"b{uuid.uuid4().hex}", config, tmp_path)
    boto3.client("s3").create_bucket(Bucket=site.bucket)
    for name, text in corpora.DOCUMENTS.items():
        site.put(name, text)
    bake(site.source, site.store, preset="gpu")
    return site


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
