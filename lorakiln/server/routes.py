"""Handles the routes that need the key: answers, search, feedback, and what the store holds."""

import asyncio
import re
import time
from collections.abc import AsyncIterator, Callable
from dataclasses import asdict
from typing import Annotated

from fastapi import Depends, Request
from fastapi.responses import JSONResponse, Response, StreamingResponse

from lorakiln.answering.engine import OnText
from lorakiln.answering.snapshot import SnapshotView
from lorakiln.question_log.writer import QuestionLogWriter
from lorakiln.schemas.keys import digest
from lorakiln.schemas.results import Answer
from lorakiln.server.admission import Admission, Ticket
from lorakiln.server.api.base import MODELS, AskingBody, Json, Reply, mode_of
from lorakiln.server.api.chat import ChatBody, ChatReply, CompletionBody, CompletionReply
from lorakiln.server.api.footnotes import with_footnotes
from lorakiln.server.api.responses import ResponseBody, ResponseReply
from lorakiln.server.bodies import FeedbackBody, SearchBody, read
from lorakiln.server.caller import Caller
from lorakiln.server.errors import ApiError, api_error
from lorakiln.server.metrics import ServerMetrics
from lorakiln.server.page import contents
from lorakiln.server.page.samples import SampleQuestions

APIS: dict[str, tuple[type[AskingBody], type[Reply]]] = {
    "/v1/chat/completions": (ChatBody, ChatReply),
    "/v1/completions": (CompletionBody, CompletionReply),
    "/v1/responses": (ResponseBody, ResponseReply),
}


async def _caller(request: Request) -> Caller:
    return request.state.caller


Admitted = Annotated[Caller, Depends(_caller)]


class Routes:
    """Holds no engine, so that a route can reach the store only through its `Caller`."""

    def __init__(
        self,
        samples: SampleQuestions,
        admission: Admission,
        metrics: ServerMetrics,
        question_log: QuestionLogWriter | None,
        citations_in_text: bool,
    ) -> None:
        self._admission, self._metrics = admission, metrics
        self._question_log, self._citations_in_text = question_log, citations_in_text
        self._samples = samples

    async def answer(self, request: Request, caller: Admitted) -> Response:
        body_type, reply_type = APIS[request.scope["route"].path]
        body = await read(body_type, request)
        reply = reply_type(body, caller.new_id())
        work = await asyncio.to_thread(self._work, caller, body, reply.id)  # a long chat is slow
        ticket = self._admission.start(work, request.receive)
        if not body.stream:
            return JSONResponse(reply.whole(await ticket.result()))
        # Until its first token, a failure can have its own status.
        opening = reply.opening(None if await ticket.grows() else (await ticket.result())[0])
        unbuffered = {"Cache-Control": "no-cache", "X-Accel-Buffering": "no"}
        events = _events(ticket, reply, opening, caller)
        return StreamingResponse(events, headers=unbuffered, media_type="text/event-stream")

    async def search(self, request: Request, caller: Admitted) -> Response:
        asked = (await read(SearchBody, request)).request()
        ticket = self._admission.start(lambda on_text: caller.find(asked), request.receive)
        return JSONResponse(asdict(await ticket.result()))

    async def feedback(self, request: Request, caller: Admitted) -> Response:
        if not self._question_log:
            cause = "the server keeps no feedback; start it with --question-log"
            raise ApiError(404, "no_question_log", cause)
        body = await read(FeedbackBody, request)
        if not caller.may_rate(body.bare_id):
            raise ApiError(404, "answer_not_found", "this key got no answer with that id", "id")
        self._question_log.feedback(body.id, body.rating, body.comment, caller.name)
        self._metrics.feedback.labels(body.rating).inc()
        return JSONResponse({"id": body.id, "rating": body.rating})

    async def models(self, caller: Admitted) -> Response:
        view = await asyncio.to_thread(caller.view)
        ids = [id for id, mode in MODELS.items() if mode != "retro" or view.snapshot.retrofit]
        return JSONResponse({"object": "list", "data": [_model(view, id) for id in ids]})

    async def model(self, id: str, caller: Admitted) -> Response:
        mode_of(id)
        return JSONResponse(_model(await asyncio.to_thread(caller.view), id))

    async def overview(self, caller: Admitted) -> Response:
        view = await asyncio.to_thread(caller.view)
        counts = view.snapshot.model_dump(include={"documents", "passages", "baked"})
        return _of_snapshot(view, caller, counts | {"question_log": self._question_log is not None})

    async def documents(self, request: Request, caller: Admitted, start: str = "0") -> Response:
        first = _start(start)
        return await self._show(request, caller, lambda view: contents.documents(view, first))

    async def passages(
        self, request: Request, caller: Admitted, id: str | None = None, start: str = "0"
    ) -> Response:
        first = _start(start)
        if id is None:
            raise ApiError(400, "invalid_value", "give the document's id, as in ?id=a.md", "id")
        return await self._show(request, caller, lambda view: contents.passages(view, id, first))

    async def samples(self, request: Request, caller: Admitted) -> Response:
        return await self._show(
            request, caller, lambda view: {"data": self._samples.questions(view)}
        )

    def _work(self, caller: Caller, body: AskingBody, id: str) -> Callable[[OnText], list[Answer]]:
        requests, received = body.requests(), time.perf_counter()
        asked = body.citations_in_text
        cites = self._citations_in_text if asked is None else asked

        def work(on_text: OnText) -> list[Answer]:
            answers = []
            for n, request in enumerate(requests):
                self._metrics.count(answer := caller.answer(request, on_text))
                if self._question_log and not answer.small_talk:
                    own_id, seconds = f"{id}-{n}" if n else id, time.perf_counter() - received
                    self._question_log.record(
                        own_id, request.question, answer, seconds, caller.name
                    )
                answers.append(with_footnotes(answer) if cites else answer)
            return answers

        return work

    async def _show(
        self, request: Request, caller: Caller, fields: Callable[[SnapshotView], Json]
    ) -> Response:
        def work(_: OnText) -> Response:
            return caller.read(lambda view: _of_snapshot(view, caller, fields(view)))

        return await self._admission.start(work, request.receive).result()


async def _events(
    ticket: Ticket[list[Answer]], reply: Reply, opening: str, caller: Caller
) -> AsyncIterator[str]:
    try:
        yield opening + reply.growth(ticket.text)
        while await ticket.grows():
            yield reply.growth(ticket.text)
        yield reply.closing((await ticket.result())[0])
    except Exception as error:
        yield reply.failure(api_error(error, is_scoped=caller.scope is not None))
    finally:
        ticket.leave()


def _model(view: SnapshotView, id: str) -> Json:
    created = int(view.snapshot.created.timestamp())
    return {"id": id, "object": "model", "created": created, "owned_by": "lorakiln"}


def _of_snapshot(view: SnapshotView, caller: Caller, fields: Json) -> Response:
    """Returns a reply that names its snapshot. No cache may keep it, since it could be erased."""
    snapshot = view.snapshot
    # A rebuilt store repeats a snapshot's number, and an erase revises one under its id.
    version = digest(snapshot.commit_id, snapshot.passages, repr(caller.scope))
    origin = {"snapshot": snapshot.number, "version": version}
    return JSONResponse(origin | fields, headers={"Cache-Control": "no-store"})


def _start(given: str) -> int:
    if not re.fullmatch(r"[0-9]{1,18}", given):
        cause = f"start must be 0 or a reply's `next`, not {given!r:.80}"
        raise ApiError(400, "invalid_value", cause, "start")
    return int(given)
