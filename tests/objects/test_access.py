import os

import boto3
import pytest

import lorakiln
from lorakiln import ConfigError
from lorakiln.objects.locate import locate
from tests import servers
from tests.corpora import DOCUMENTS, write


def test_source_and_store_have_their_own_server_credentials_and_encryption(
    bake, bucket, s3_url, tmp_path, monkeypatch
):
    for name, text in DOCUMENTS.items():
        locate(bucket).create(name, text.encode())
    keys = [os.environ[f"AWS_{name}"] for name in ("ACCESS_KEY_ID", "SECRET_ACCESS_KEY")]
    profile = "[reader]\naws_access_key_id = {}\naws_secret_access_key = {}\n".format(*keys)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "another-secret")
    with servers.s3_server(tmp_path / "other") as other:
        client = boto3.Session().client("s3", endpoint_url=other)
        variables = {
            "AWS_SHARED_CREDENTIALS_FILE": str(write(tmp_path, {"keys": profile}) / "keys"),
            "AWS_SECRET_ACCESS_KEY": "right-for-neither",
            "LORAKILN_SOURCE_PROFILE": "reader",
            "LORAKILN_STORE_ENDPOINT_URL": other,
            "LORAKILN_STORE_ACCESS_KEY_ID": keys[0],
            "LORAKILN_STORE_SECRET_ACCESS_KEY": "another-secret",
            "LORAKILN_STORE_SSE_KMS_KEY_ID": "testing",
        }
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        assert bake(bucket, store := f"s3://{servers.BUCKET}/store").passages.trained == 3
        assert lorakiln.verify(store).problems == []
        for each in client.list_objects_v2(Bucket=servers.BUCKET)["Contents"]:
            head = client.head_object(Bucket=servers.BUCKET, Key=each["Key"])
            assert head["ServerSideEncryption"] == "aws:kms"


@pytest.mark.parametrize(
    ("name", "value"), [("LORAKILN_STORE_SSE", "rot13"), ("LORAKILN_STORE_ACCESS_KEY_ID", "alone")]
)
def test_a_wrong_variable_is_named(monkeypatch, name, value):
    monkeypatch.setenv(name, value)
    with pytest.raises(ConfigError, match=name):
        locate("s3://bucket/store", "STORE")


@pytest.mark.parametrize(
    "uri", ["s3://key:hunter2@bucket/a", "s3://key:hun/ter2@b", "https://b/a?hunter2"]
)
def test_credentials_in_a_uri_are_refused_and_not_repeated(uri):
    with pytest.raises(ConfigError) as caught:
        locate(uri)
    assert "ter2" not in str(caught.value)
