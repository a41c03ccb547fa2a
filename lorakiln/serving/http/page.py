"""The page at /, and the routes that it reads."""

import base64
import hashlib
import re
from importlib.resources import files

from fastapi import APIRouter
from fastapi.responses import HTMLResponse, Response

from lorakiln.serving.engine import Engine
from lorakiln.serving.http.admission import Admission


def add_page(public: APIRouter, guarded: APIRouter, engine: Engine, admission: Admission) -> None:
    html = (files(__package__) / "page.html").read_text("utf-8")
    policy = "default-src 'none'; connect-src 'self'; img-src data:; frame-ancestors 'none'"
    for tag, content in re.findall(r"<(script|style)>(.*?)</\1>", html, re.DOTALL):
        hash = base64.b64encode(hashlib.sha256(content.encode()).digest()).decode()
        policy += f"; {tag}-src 'sha256-{hash}'"

    @public.get("/")
    async def home() -> Response:
        return HTMLResponse(html, headers={"Content-Security-Policy": policy})
