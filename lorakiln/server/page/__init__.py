"""Serves the page at /. Its files are public, and what it shows of the store needs the key."""

import base64
import hashlib
import re
from importlib.resources import files
from pathlib import PurePath

from fastapi import APIRouter, HTTPException
from fastapi.responses import HTMLResponse, Response

_TYPES = {".css": "text/css", ".js": "text/javascript"}
_HEADERS = {"Cache-Control": "no-cache", "X-Content-Type-Options": "nosniff"}
"""A browser that kept some modules past an upgrade would run a mix of two versions."""
_POLICY = (
    "default-src 'none'; script-src 'self' {hashes}; style-src 'self'; connect-src 'self'; "
    "img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
)


def add_page(public: APIRouter) -> None:
    static = files(__package__) / "static"
    html = (static / "index.html").read_text("utf-8")
    assets = {f.name: f.read_bytes() for f in static.iterdir() if PurePath(f.name).suffix in _TYPES}
    inline = re.findall(r"<script[^>]*>(.*?)</script>", html, re.DOTALL)
    policy = _POLICY.format(hashes=" ".join(map(_hash, inline)))

    @public.get("/")
    async def home() -> Response:
        return HTMLResponse(html, headers=_HEADERS | {"Content-Security-Policy": policy})

    @public.get("/page/{name}")
    async def asset(name: str) -> Response:
        if name not in assets:
            raise HTTPException(404)
        return Response(assets[name], headers=_HEADERS, media_type=_TYPES[PurePath(name).suffix])


def _hash(script: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()}'"
