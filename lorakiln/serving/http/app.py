"""The routes."""

from collections.abc import AsyncIterator
from dataclasses import asdict
from typing import Any

from fastapi import APIRouter, Depends, FastAPI, Request
from fastapi.responses import JSONResponse, Response, StreamingResponse
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp

from lorakiln.schemas.errors import LorakilnError
from lorakiln.schemas.results import Answer
from lorakiln.serving.http import bodies
from lorakiln.serving.http.access import admit, body_of
from lorakiln.serving.http.admission import Admission, Ticket
from lorakiln.serving.http.completions import Completion, event
from lorakiln.serving.http.errors import ApiError, api_error
from lorakiln.serving.http.metrics import ServerMetrics
from lorakiln.serving.http.page import add_page
from lorakiln.serving.http.poller import SnapshotPoller


def make_app(poller: SnapshotPoller, key: str | None, max_queue: int) -> ASGIApp:
    engine, admission = poller.engine, Admission(max_queue)
    metrics = ServerMetrics(poller, admission)

    async def admitted(request: Request) -> None:
        admit(request, key)

    app = FastAPI(openapi_url=None, redirect_slashes=False)
    guarded = APIRouter(dependencies=[Depends(admitted)])

    @guarded.post("/v1/chat/completions")
    async def chat(request: Request) -> Response:
        body = bodies.parse(bodies.ChatBody, await body_of(request))
        asked, completion = body.request(), Completion(body.model)
        ticket = admission.start(
            lambda w: metrics.counted(engine.answer(asked, w)), request.receive
        )
        if not body.stream:
            return JSONResponse(completion.whole(await ticket.result()))
        # Until its first token, a failure can have its own status.
        opening = completion.opening(None if await ticket.grows() else await ticket.result())
        chunks = _chunks(ticket, completion, opening, body.stream_options.include_usage)
        unbuffered = {"Cache-Control": "no-cache", "X-Accel-Buffering": "no"}
        return StreamingResponse(chunks, headers=unbuffered, media_type="text/event-stream")

    @guarded.post("/v1/search")
    async def search(request: Request) -> Response:
        asked = bodies.parse(bodies.SearchBody, await body_of(request)).request()
        ticket = admission.start(lambda on_text: engine.find(asked), request.receive)
        return JSONResponse(asdict(await ticket.result()))

    @guarded.get("/v1/models")
    async def models() -> Response:
        return JSONResponse({"object": "list", "data": [described(id) for id in bodies.MODELS]})

    @guarded.get("/v1/models/{id:path}")
    async def model(id: str) -> Response:
        bodies.mode_of(id)
        return JSONResponse(described(id))

    def described(id: str) -> dict[str, Any]:
        created = int(engine.view.snapshot.created.timestamp())
        return {"id": id, "object": "model", "created": created, "owned_by": "lorakiln"}

    @guarded.get("/metrics")
    async def figures() -> Response:
        return Response(generate_latest(metrics.registry), media_type=CONTENT_TYPE_PLAIN_0_0_4)

    @app.api_route("/healthz", methods=["GET", "HEAD"])
    async def health() -> Response:
        status = "ok" if poller.is_healthy else "degraded"
        body = {"status": status, "snapshot": engine.view.snapshot.number}
        if engine.view.runtime.compute.device_error:  # only a restart cures it
            return JSONResponse(body | {"status": "failed"}, 503)
        return JSONResponse(body)

    add_page(app.router, guarded, engine, admission)
    app.include_router(guarded)
    for kind in (ApiError, LorakilnError, HTTPException, Exception):
        app.add_exception_handler(kind, _failure)
    return metrics.around(app)


async def _chunks(
    ticket: Ticket[Answer], completion: Completion, opening: str, with_usage: bool
) -> AsyncIterator[str]:
    try:
        yield opening + completion.growth(ticket.text)
        while await ticket.grows():
            yield completion.growth(ticket.text)
        yield completion.closing(await ticket.result(), with_usage)
    except Exception as error:
        yield event(api_error(error).body())
    finally:
        ticket.leave()


async def _failure(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        cause = f"there is no route {request.method} {request.url.path:.100}"
        error = ApiError(error.status_code, "unknown_route", cause)
    return api_error(error).response()
