"""Defines an endpoint's failures, and reads the cause from the error bodies that servers send."""

import json
import math
import re
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from email.utils import mktime_tz, parsedate_tz

from lorakiln.schemas.errors import ConfigError, UnavailableError

_NO_QUOTA = re.compile(
    r"insufficient.(?:quota|balance|credit|funds)|billing.(?:hard.limit|not.active)|credit balance"
    r"|budget.(?:has been )?exceeded|out of (?:call volume )?(?:quota|credits)|PerDay",
    re.IGNORECASE,
)
_OVER_QUOTA = re.compile(r"exceeded your (?:\w+ ){1,2}quota|quota.(?:exceeded|exhausted)", re.I)
_RETRY_DELAY = re.compile(r'"retryDelay": "(\d+(?:\.\d+)?)s"')


class ReplyError(ValueError):
    """The server answered this request with nothing that can be used."""


class OutageError(UnavailableError):
    """A request has failed through all its retries, in a way that may pass."""


class EndpointTimeoutError(OutageError):
    """The reply wasn't whole within the timeout."""


class ServerError(OutageError):
    """The server answers 500, which is more often about one request than the other 5xx are."""


class RateLimitError(OutageError):
    """The server answers 429."""


class ForbiddenError(ConfigError):
    """The server answers 403, which a gateway may also do because of a request's text."""


def cause(body: object) -> str:
    """Returns an error body's texts on one line, however the server has nested them."""
    return " ".join(" ".join(dict.fromkeys(_texts(body))).split())


def _texts(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, list):
        yield from (text for each in value for text in _texts(each))
    elif isinstance(value, dict):
        # Validation errors echo the request as `input`, and its words are no part of the cause.
        yield from _texts([each for name, each in value.items() if name != "input"])


def is_out_of_quota(status: int, body: object, wait: float | None) -> bool:
    """Says whether waiting won't help. Gemini words its limits per minute as a quota too."""
    said = cause(body)
    is_lasting = wait is None and not re.search(r"per.?min", said, re.IGNORECASE)
    return status == 402 or bool(
        _NO_QUOTA.search(said) or (is_lasting and _OVER_QUOTA.search(said))
    )


def retry_after(headers: Mapping[str, str], body: object) -> float | None:
    """Returns the seconds that the server asks to be left alone, if it says."""
    waits, given = [], headers.get("retry-after", "")
    in_body = _RETRY_DELAY.findall(json.dumps(body))
    milliseconds = headers.get("retry-after-ms", "")
    for text, unit in ((given, 1), (milliseconds, 0.001), *((each, 1) for each in in_body)):
        with suppress(ValueError):
            waits.append(float(text) * unit)
    with suppress(ValueError, OverflowError):
        if date := parsedate_tz(given):
            sent = parsedate_tz(headers.get("date", ""))  # the server's clock may not be ours
            waits.append(mktime_tz(date) - (mktime_tz(sent) if sent else time.time()))
    return max((wait for wait in waits if 0 <= wait < math.inf), default=None)
