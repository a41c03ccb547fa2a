"""What every request passes first: who may ask, and how much they may send."""

import asyncio
import hmac
import ipaddress
from urllib.parse import urlsplit

from fastapi import Request
from starlette.requests import ClientDisconnect

from lorakiln.serving.http import limits
from lorakiln.serving.http.errors import ApiError, DisconnectedError


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def admit(request: Request, key: str | None) -> None:
    headers = request.headers
    if key is not None:
        scheme, _, given = headers.get("authorization", "").partition(" ")
        right = hmac.compare_digest(given.strip().encode("latin-1"), key.encode())
        if not (right and scheme.lower() == "bearer"):
            raise ApiError(401, "invalid_api_key", "send LORAKILN_API_KEY as the bearer key")
        return
    # Any site that the user visits can send to loopback, and under a name of its own can read too.
    host = headers.get("host", "localhost")
    try:
        is_local = is_loopback(urlsplit(f"//{host}").hostname or "")
    except ValueError:
        is_local = False
    if not is_local or headers.get("origin", f"http://{host}") != f"http://{host}":
        cause = "without LORAKILN_API_KEY the server answers only to localhost and its own page"
        raise ApiError(403, "foreign_host", cause)


async def body_of(request: Request) -> bytes:
    too_large = ApiError(413, "body_too_large", f"a body may have up to {limits.BODY_BYTES} bytes")
    if int(request.headers.get("content-length", 0)) > limits.BODY_BYTES:
        raise too_large
    body = bytearray()
    try:
        async with asyncio.timeout(limits.BODY_SECONDS):
            async for piece in request.stream():
                body += piece
                if len(body) > limits.BODY_BYTES:
                    raise too_large
    except TimeoutError:
        raise ApiError(
            408, "body_too_slow", f"a body has {limits.BODY_SECONDS} s to come"
        ) from None
    except ClientDisconnect:
        raise DisconnectedError from None
    return bytes(body)
