"""Keeps objects under a prefix of an S3 bucket. What `Access` leaves unset is AWS's default."""

import errno
import io
import math
from collections.abc import Callable, Iterator
from functools import partial
from http.client import IncompleteRead
from typing import Any, BinaryIO, TypeVar, cast

import s3fs
from aiohttp import ClientError as TransportError
from botocore import exceptions as aws
from botocore.parsers import ResponseParserError
from fsspec.asyn import sync
from fsspec.spec import AbstractBufferedFile

from lorakiln.objects.access import Access
from lorakiln.objects.base import Entry
from lorakiln.objects.retry import NeverReachedError, Retries, TransientError
from lorakiln.schemas.errors import ConfigError, UnavailableError, brief

Result = TypeVar("Result")

BLOCK = 50 << 20
"""A larger object that is opened is fetched in ranges of this many bytes."""
_reached: set[str] = set()
"""The endpoints that have taken a connection from this process, so their addresses are right."""

_BROKEN = (
    aws.ConnectionError,
    aws.HTTPClientError,
    aws.IncompleteReadError,
    IncompleteRead,
    ResponseParserError,
    TransportError,
    ConnectionError,
    TimeoutError,
)
_UNCONNECTED = (aws.EndpointConnectionError, aws.ConnectTimeoutError, aws.SSLError)
_PASSING_CODES = ("SlowDown", "RequestTimeout", "XAmzContentSHA256Mismatch")
_PASSING_STATUSES = (408, 409, 429)
"""409 is two conditional writes at once, of which neither need have won."""


class _Ranges(AbstractBufferedFile):
    def __init__(self, fetch: Callable[[int, int], bytes], size: int) -> None:
        self._fetch_range = fetch
        super().__init__(None, "", block_size=BLOCK, size=size)


class Bucket:
    def __init__(self, uri: str, access: Access) -> None:
        self.uri = uri.rstrip("/")
        self._bucket, _, prefix = uri.removeprefix("s3://").rstrip("/").partition("/")
        if not self._bucket:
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
        """Returns False if the name is taken, even by an own attempt whose reply was lost."""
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
            except (OSError, aws.BotoCoreError, aws.ClientError, *_BROKEN) as error:
                if (meaning := _translated(error, self.uri, endpoint in _reached)) is error:
                    raise
                raise meaning from error
            finally:
                if not isinstance(meaning, NeverReachedError):
                    _reached.add(endpoint)

        return self._retries(attempt)


def _translated(error: Exception, uri: str, was_reached: bool) -> Exception:
    """Returns an UnavailableError, or an OSError for the caller to explain."""
    cause = error.__cause__ if isinstance(error, OSError) and error.__cause__ else error
    response = cause.response if isinstance(cause, aws.ClientError) else {}
    code = response.get("Error", {}).get("Code")
    status = response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0)
    message = f"can't reach {uri}: {brief(error)}"
    if code in ("PreconditionFailed", "412"):
        return FileExistsError(errno.EEXIST, "Object exists")
    if code == "NoSuchBucket":
        return OSError(errno.ENXIO, f"the bucket {uri.split('/')[2]} doesn't exist")
    if status == 501:  # the server lacks a feature
        return UnavailableError(message)
    if isinstance(cause, _UNCONNECTED) and not was_reached:
        return NeverReachedError(message)
    is_broken = isinstance(error, _BROKEN) or isinstance(cause, _BROKEN)
    if is_broken or code in _PASSING_CODES or status in _PASSING_STATUSES or status >= 500:
        return TransientError(message)
    return error if isinstance(error, OSError) else OSError(errno.EINVAL, brief(error))
