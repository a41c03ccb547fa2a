"""Keeps objects under a prefix of an S3 bucket. What `Access` leaves unset is AWS's default."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager
from typing import BinaryIO

import s3fs
from aiohttp import ClientError as TransportError
from botocore import exceptions as aws

from lorakiln.objects.access import Access
from lorakiln.objects.base import Entry
from lorakiln.schemas.errors import ConfigError, UnavailableError, brief

_TAKEN = ("PreconditionFailed", "412")
_TRANSIENT = (
    aws.ConnectionError,
    aws.HTTPClientError,
    TransportError,
    ConnectionError,
    TimeoutError,
)


class Bucket:
    def __init__(self, uri: str, access: Access) -> None:
        self.uri = uri.rstrip("/")
        self._bucket, _, prefix = self.uri.removeprefix("s3://").partition("/")
        if not self._bucket or uri == "s3://":
            raise ConfigError(f"{uri} names no bucket; write s3://BUCKET/PREFIX")
        self._prefix = f"{prefix}/" if prefix else ""
        self._fs = s3fs.S3FileSystem(
            endpoint_url=access.endpoint_url,
            key=access.access_key_id,
            secret=access.secret_access_key,
            token=access.session_token,
            profile=access.profile,
            client_kwargs={"region_name": access.region} if access.region else {},
            s3_additional_kwargs=access.encryption,
            use_listings_cache=False,
            skip_instance_cache=True,
            config_kwargs={"retries": {"mode": "standard", "total_max_attempts": 2}},
        )
        self._fs.retries = 3  # each of which is botocore's two attempts

    def entry(self, name: str) -> Entry | None:
        # s3fs's own `exists` answers False when it can't tell.
        try:
            with self._translating_errors():
                head = self._fs.call_s3("head_object", Bucket=self._bucket, Key=self._prefix + name)
        except FileNotFoundError:
            return None
        return Entry(name, head["ContentLength"], head["LastModified"].timestamp(), head["ETag"])

    def read(self, name: str) -> bytes:
        with self._translating_errors():
            return self._fs.cat_file(f"{self.uri}/{name}")

    @contextmanager
    def open(self, name: str) -> Iterator[BinaryIO]:
        with self._translating_errors(), self._fs.open(f"{self.uri}/{name}", "rb") as file:
            yield file

    def create(self, name: str, data: bytes) -> bool:
        try:
            with self._translating_errors():
                self._fs.pipe_file(f"{self.uri}/{name}", data, mode="create")
        except FileExistsError:
            return False
        return True

    def delete(self, name: str) -> None:
        # One at a time: s3fs's bulk delete ignores the keys that it fails on.
        with self._translating_errors():
            self._fs.call_s3("delete_object", Bucket=self._bucket, Key=self._prefix + name)

    def keeps_versions(self) -> bool | None:
        try:
            with self._translating_errors():
                # A bucket whose versioning is suspended still has the versions from before.
                return "Status" in self._fs.call_s3("get_bucket_versioning", Bucket=self._bucket)
        except OSError:
            return None

    def entries(self, folder: str = "") -> Iterator[Entry]:
        # s3fs's `walk` swallows errors, and its `find` holds the whole listing.
        query = {"Bucket": self._bucket, "Prefix": self._prefix + (folder and f"{folder}/")}
        while True:
            with self._translating_errors():
                page = self._fs.call_s3("list_objects_v2", **query)
            for entry in page.get("Contents", []):
                if not entry["Key"].endswith("/"):
                    name = entry["Key"].removeprefix(self._prefix)
                    modified = entry["LastModified"].timestamp()
                    yield Entry(name, entry["Size"], modified, entry["ETag"])
            if not page.get("IsTruncated"):
                return
            query["ContinuationToken"] = page["NextContinuationToken"]

    @contextmanager
    def _translating_errors(self) -> Iterator[None]:
        try:
            yield
        except (OSError, aws.BotoCoreError, aws.ClientError, TransportError) as error:
            cause = error.__cause__ if isinstance(error, OSError) and error.__cause__ else error
            response = cause.response if isinstance(cause, aws.ClientError) else {}
            code = response.get("Error", {}).get("Code")
            status = response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0)
            if code in _TAKEN:
                raise FileExistsError(errno.EEXIST, "Object exists") from error
            if code == "NoSuchBucket":
                raise OSError(errno.ENXIO, f"the bucket {self._bucket} doesn't exist") from error
            # 409 is two conditional writes at once, of which neither need have won.
            if isinstance(cause, _TRANSIENT) or status in (408, 409, 429) or status >= 500:
                raise UnavailableError(f"can't reach {self.uri}: {brief(error)}") from error
            if isinstance(error, OSError):
                raise
            raise OSError(errno.EINVAL, brief(error)) from error
