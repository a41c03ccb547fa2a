"""Keeps objects under a prefix of an S3 bucket. What `Access` leaves unset is AWS's default."""

import errno
import io
import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, BinaryIO, TypeVar, cast

import s3fs
from fsspec.asyn import sync  # type: ignore[import-untyped]
from fsspec.spec import AbstractBufferedFile  # type: ignore[import-untyped]

from lorakiln.objects.access import Access
from lorakiln.objects.base import Entry
from lorakiln.objects.retry import NeverReachedError, Retries
from lorakiln.objects.s3_errors import FAILURES, translated
from lorakiln.schemas.errors import ConfigError

Result = TypeVar("Result")

BLOCK = 50 << 20
"""A larger object that is opened is fetched in ranges of this many bytes."""
_reached: set[str] = set()
"""These endpoints have taken a connection from this process, so their addresses are right."""


class _Ranges(AbstractBufferedFile):
    def __init__(self, fetch: Callable[[int, int], bytes], size: int) -> None:
        self._fetch_range = fetch
        super().__init__(None, "", block_size=BLOCK, size=size)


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
            config_kwargs={"retries": {"mode": "standard", "total_max_attempts": 1}},
        )
        self._fs.retries = 1  # attempts; the libraries' own retries count tries, and skip a 409
        self._retries = Retries()

    def entry(self, name: str) -> Entry | None:
        # s3fs's own `exists` answers False when it can't tell.
        try:
            head = self._call("head_object", Key=self._prefix + name)
        except FileNotFoundError:
            return None
        return Entry(name, head["ContentLength"], head["LastModified"].timestamp(), head["ETag"])

    def read(self, name: str) -> bytes:
        return self._get(name)[0]

    def open(self, name: str) -> BinaryIO:
        data, size, tag = self._get(name, most=BLOCK)
        if size <= BLOCK:
            return io.BytesIO(data)
        return cast(BinaryIO, _Ranges(partial(self._range, name, tag), size))

    def create(self, name: str, data: bytes) -> bool:
        """Also returns False if an attempt of its own had landed, and the reply was lost."""
        try:
            self._request(lambda: self._fs.pipe_file(f"{self.uri}/{name}", data, mode="create"))
        except FileExistsError:
            return False
        return True

    def delete(self, name: str) -> None:
        # One at a time: s3fs's bulk delete ignores the keys that it fails on.
        self._call("delete_object", Key=self._prefix + name)

    def keeps_versions(self) -> bool | None:
        try:
            # A bucket whose versioning is suspended still has the versions from before.
            return "Status" in self._call("get_bucket_versioning")
        except OSError:
            return None

    def entries(self, folder: str = "") -> Iterator[Entry]:
        # s3fs's `walk` swallows errors, and its `find` holds the whole listing.
        query = {"Prefix": self._prefix + (folder and f"{folder}/")}
        while True:
            page = self._call("list_objects_v2", **query)
            for entry in page.get("Contents", []):
                if not entry["Key"].endswith("/"):
                    name = entry["Key"].removeprefix(self._prefix)
                    modified = entry["LastModified"].timestamp()
                    yield Entry(name, entry["Size"], modified, entry["ETag"])
            if not page.get("IsTruncated"):
                return
            query["ContinuationToken"] = page["NextContinuationToken"]

    def _range(self, name: str, tag: str, start: int, end: int) -> bytes:
        try:
            return self._get(name, Range=f"bytes={start}-{end - 1}", IfMatch=tag)[0]
        except FileExistsError as error:
            raise OSError(errno.ESTALE, "it was replaced while it was read") from error

    def _get(self, name: str, most: float = math.inf, **query: str) -> tuple[bytes, int, str]:
        """Returns the bytes, unless they are over `most`, with their number and the tag."""

        async def get() -> tuple[bytes, int, str]:
            # s3fs's `cat_file` and `open` ask for the size first.
            key = self._prefix + name
            reply = await self._fs._call_s3("get_object", Bucket=self._bucket, Key=key, **query)
            try:
                size = reply.get("ContentLength", 0)
                return await reply["Body"].read() if size <= most else b"", size, reply.get("ETag")
            finally:
                reply["Body"].close()

        return self._request(lambda: sync(self._fs.loop, get))

    def _call(self, operation: str, **query: str) -> Any:
        return self._request(lambda: self._fs.call_s3(operation, Bucket=self._bucket, **query))

    def _request(self, send: Callable[[], Result]) -> Result:
        def attempt() -> Result:
            endpoint, meaning = "", None
            try:
                endpoint = self._fs.s3.meta.endpoint_url
                return send()
            except FAILURES as error:
                if (meaning := translated(error, self.uri, endpoint in _reached)) is error:
                    raise
                raise meaning from error
            finally:
                if not isinstance(meaning, NeverReachedError):
                    _reached.add(endpoint)

        return self._retries(attempt)
