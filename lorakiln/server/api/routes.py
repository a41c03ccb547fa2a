"""The routes that answer questions, and take feedback on the answers."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass

from fastapi import APIRouter, Request
from fastapi.responses import JSONResponse, Response, StreamingResponse

from lorakiln.answering.engine import Engine, OnText
from lorakiln.question_log.writer import QuestionLogWriter
from lorakiln.schemas.results import Answer
from lorakiln.server.admission import Admission, Ticket
from lorakiln.server.api.base import MODELS, AskingBody, Json, Reply, mode_of
from lorakiln.server.api.chat import ChatBody
from lorakiln.server.api.completions import CompletionBody
from lorakiln.server.api.footnotes import with_footnotes
from lorakiln.server.api.responses import ResponseBody
from lorakiln.server.bodies import FeedbackBody, read
from lorakiln.server.errors import ApiError, api_error
from lorakiln.server.metrics import ServerMetrics


@dataclass(frozen=True)
class Api:
    engine: Engine
    admission: Admission
    metrics: ServerMetrics
    question_log: QuestionLogWriter | None
    citations_in_text: bool

    def add_to(self, router: APIRouter) -> None:
        @router.post("/v1/chat/completions")
        async def chat(request: Request) -> Response:
            return await self._answer(ChatBody, request)

        @router.post("/v1/completions")
        async def completions(request: Request) -> Response:
            return await self._answer(CompletionBody, request)

        @router.post("/v1/responses")
        async def responses(request: Request) -> Response:
            return await self._answer(ResponseBody, request)

        @router.post("/v1/feedback")
        async def feedback(request: Request) -> Response:
            if not self.question_log:
                cause = "the server keeps no feedback; start it with --question-log"
                raise ApiError(404, "no_question_log", cause)
            body = await read(FeedbackBody, request)
            self.question_log.feedback(body.id, body.rating, body.comment)
            self.metrics.count_feedback(body.rating)
            return JSONResponse({"id": body.id, "rating": body.rating})

        @router.get("/v1/models")
        async def models() -> Response:
            return JSONResponse({"object": "list", "data": list(map(self._model, MODELS))})

        @router.get("/v1/models/{id:path}")
        async def model(id: str) -> Response:
            mode_of(id)
            return JSONResponse(self._model(id))

    def _model(self, id: str) -> Json:
        created = int(self.engine.view.snapshot.created.timestamp())
        return {"id": id, "object": "model", "created": created, "owned_by": "lorakiln"}

    async def _answer(self, kind: type[AskingBody], request: Request) -> Response:
        body = await read(kind, request)
        reply = body.reply()
        work = await asyncio.to_thread(self._work, body, reply.id)  # a long chat takes a while
        ticket = self.admission.start(work, request.receive)
        if not body.stream:
            return JSONResponse(reply.whole(await ticket.result()))
        # Until its first token, a failure can have its own status.
        opening = reply.opening(None if await ticket.grows() else (await ticket.result())[0])
        unbuffered = {"Cache-Control": "no-cache", "X-Accel-Buffering": "no"}
        events = _events(ticket, reply, opening)
        return StreamingResponse(events, headers=unbuffered, media_type="text/event-stream")

    def _work(self, body: AskingBody, id: str) -> Callable[[OnText], list[Answer]]:
        requests, received = body.requests(), time.perf_counter()
        cites = self.citations_in_text if body.citations_in_text is None else body.citations_in_text

        def work(on_text: OnText) -> list[Answer]:
            answers = []
            for n, request in enumerate(requests):
                self.metrics.count(answer := self.engine.answer(request, on_text))
                if self.question_log and not answer.small_talk:
                    own_id, seconds = f"{id}-{n}" if n else id, time.perf_counter() - received
                    question = answer.standalone_question or request.question
                    self.question_log.record(own_id, question, answer, seconds)
                answers.append(with_footnotes(answer) if cites else answer)
            return answers

        return work


async def _events(ticket: Ticket[list[Answer]], reply: Reply, opening: str) -> AsyncIterator[str]:
    try:
        yield opening + reply.growth(ticket.text)
        while await ticket.grows():
            yield reply.growth(ticket.text)
        yield reply.closing((await ticket.result())[0])
    except Exception as error:
        yield reply.failure(api_error(error))
    finally:
        ticket.leave()
