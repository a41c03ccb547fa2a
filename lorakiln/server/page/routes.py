"""The read-only routes that say what the store holds."""

import re
from collections.abc import Callable
from dataclasses import asdict
from typing import Any

from fastapi import APIRouter, Request
from fastapi.responses import JSONResponse, Response

from lorakiln.answering.engine import Engine
from lorakiln.answering.snapshot import SnapshotView
from lorakiln.server.admission import Admission
from lorakiln.server.errors import ApiError
from lorakiln.server.page.contents import documents, passages
from lorakiln.server.page.samples import SampleQuestions


def add_store_routes(
    guarded: APIRouter, engine: Engine, admission: Admission, takes_feedback: bool
) -> None:
    sample_questions = SampleQuestions(engine.view.store)

    @guarded.get("/v1/store")
    async def overview() -> Response:
        view = engine.view
        counts = view.snapshot.model_dump(include={"documents", "passages", "baked"})
        return _reply(view, counts | {"question_log": takes_feedback})

    @guarded.get("/v1/store/documents")
    async def listing(request: Request) -> Response:
        start = _start(request)
        return await read(request, lambda view: asdict(documents(view, start)))

    @guarded.get("/v1/store/passages")
    async def document(request: Request) -> Response:
        start, id = _start(request), request.query_params.get("id")
        if id is None:
            raise ApiError(400, "invalid_value", "give the document's id, as in ?id=a.md", "id")
        return await read(request, lambda view: asdict(passages(view, id, start)))

    @guarded.get("/v1/store/samples")
    async def samples(request: Request) -> Response:
        return await read(request, lambda view: {"data": sample_questions.questions(view)})

    async def read(request: Request, fields: Callable[[SnapshotView], dict[str, Any]]) -> Response:
        def work(_: object) -> Response:
            return engine.from_one_snapshot(lambda view: _reply(view, fields(view)))

        return await admission.start(work, request.receive).result()


def _reply(view: SnapshotView, fields: dict[str, Any]) -> Response:
    """No cache may keep the reply, since its text could be erased."""
    snapshot = view.snapshot
    # A rebuilt store repeats a snapshot's number, and an erase revises one under its id.
    origin = {"snapshot": snapshot.number, "version": f"{snapshot.commit_id}-{snapshot.passages}"}
    return JSONResponse(origin | fields, headers={"Cache-Control": "no-store"})


def _start(request: Request) -> int:
    given = request.query_params.get("start", "0")
    if not re.fullmatch(r"[0-9]{1,18}", given):
        cause = f"start must be 0 or a reply's `next`, not {given!r:.80}"
        raise ApiError(400, "invalid_value", cause, "start")
    return int(given)
