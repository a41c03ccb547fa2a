"""Sorts S3's failures into those that may pass, and those for the caller to explain."""

import errno
from http.client import IncompleteRead

from aiohttp import ClientError as TransportError
from botocore import exceptions as aws
from botocore.parsers import ResponseParserError

from lorakiln.objects.retry import NeverReachedError, TransientError
from lorakiln.schemas.errors import UnavailableError, brief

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
FAILURES = (OSError, aws.BotoCoreError, aws.ClientError, *_BROKEN)

_UNCONNECTED = (aws.EndpointConnectionError, aws.ConnectTimeoutError, aws.SSLError)
_PASSING_CODES = ("SlowDown", "RequestTimeout", "XAmzContentSHA256Mismatch")
_PASSING_STATUSES = (408, 409, 429)
"""409 is two conditional writes at once, of which neither need have won."""


def translated(error: Exception, uri: str, was_reached: bool) -> Exception:
    """Returns an UnavailableError or an OSError. A failed precondition is FileExistsError."""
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
