"""Decides who may call the server: by its key, or else by host and origin."""

import asyncio
import ipaddress
import re
from collections.abc import Sequence
from dataclasses import dataclass
from urllib.parse import urlsplit

from fastapi import Request
from starlette.middleware.cors import CORSMiddleware
from starlette.types import ASGIApp

from lorakiln.schemas.errors import ConfigError
from lorakiln.server.errors import ApiError
from lorakiln.server.keys import Key, Keyring

_ORIGIN = re.compile(r"\*|[a-z][a-z0-9+.-]*://[a-z0-9._:\[\]-]+")
_FROM_A_PROXY = ("forwarded", "via", "x-forwarded-for", "x-forwarded-host", "x-real-ip")


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


@dataclass(frozen=True)
class AccessPolicy:
    keys: Keyring | None
    origins: Sequence[str] = ()
    """Pages of these origins may call the server from a browser."""

    def __post_init__(self) -> None:
        if "*" in self.origins and self.keys is None:
            raise ConfigError(
                "--cors-origin '*' lets any site read the store; set LORAKILN_API_KEY, or --keys"
            )
        for origin in self.origins:
            if not _ORIGIN.fullmatch(origin):
                raise ConfigError(
                    f"--cors-origin takes a scheme and a host in lower case, with no path, "
                    f"such as https://chat.example.com, not {origin!r}"
                )

    async def admit(self, request: Request) -> Key:
        """Returns the request's key, or raises."""
        headers = request.headers
        if self.keys is not None:
            scheme, _, given = headers.get("authorization", "").partition(" ")
            key = await asyncio.to_thread(self.keys.find, given.encode("latin-1").strip())
            if not (key and scheme.lower() == "bearer"):
                cause = "the key is wrong" if given.strip() else "the request has no key"
                remedy = "send LORAKILN_API_KEY, or a key of --keys, as the bearer key"
                raise ApiError(401, "invalid_api_key", f"{cause}; {remedy}")
            return key
        # Any site that the user visits can send to loopback, and under its own name can read too.
        host = headers.get("host", "localhost")
        try:
            is_local = is_loopback(urlsplit(f"//{host}").hostname or "")
        except ValueError:
            is_local = False
        own = f"http://{host}"
        is_relayed = any(name in headers for name in _FROM_A_PROXY)  # whose host may be ours
        if not is_local or is_relayed or headers.get("origin", own) not in (own, *self.origins):
            cause = (
                "without LORAKILN_API_KEY the server answers only to localhost, with no proxy, "
                "and to its own page and those of --cors-origin"
            )
            raise ApiError(403, "foreign_host", cause)
        return Key(None)

    def with_cors(self, app: ASGIApp) -> ASGIApp:
        if not self.origins:
            return app
        return CORSMiddleware(
            app, self.origins, ("GET", "POST"), ("*",), expose_headers=("Retry-After",)
        )
