"""Puts the routes together: who may call each, and how each fails."""

from fastapi import APIRouter, Depends, FastAPI, Request
from fastapi.responses import JSONResponse, Response
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, Gauge, generate_latest
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp

from lorakiln.question_log.writer import QuestionLogWriter
from lorakiln.schemas.errors import LorakilnError
from lorakiln.server.access import AccessPolicy
from lorakiln.server.admission import Admission
from lorakiln.server.caller import Caller
from lorakiln.server.errors import ApiError, api_error
from lorakiln.server.metrics import ServerMetrics
from lorakiln.server.page import add_page
from lorakiln.server.page.samples import SampleQuestions
from lorakiln.server.poller import SnapshotPoller
from lorakiln.server.routes import APIS, Admitted, Routes


def make_app(
    poller: SnapshotPoller,
    access: AccessPolicy,
    max_queue: int,
    question_log: QuestionLogWriter | None,
    citations_in_text: bool,
) -> ASGIApp:
    engine, admission = poller.engine, Admission(max_queue)
    metrics = ServerMetrics(poller, admission, question_log)
    samples = SampleQuestions(engine.view.store)
    routes = Routes(samples, admission, metrics, question_log, citations_in_text)
    app = FastAPI(openapi_url=None, redirect_slashes=False)
    if keys := access.keys:
        said = "lorakiln_keys_up", "Whether the keys are those of the file."
        Gauge(*said, registry=metrics.registry).set_function(lambda: keys.is_current)

    async def admit(request: Request) -> None:
        request.state.caller = Caller(engine, await access.admit(request))

    guarded = APIRouter(dependencies=[Depends(admit)])
    for path in APIS:
        guarded.post(path)(routes.answer)
    guarded.post("/v1/search")(routes.search)
    guarded.post("/v1/feedback")(routes.feedback)
    guarded.get("/v1/models")(routes.models)
    guarded.get("/v1/models/{id:path}")(routes.model)
    guarded.get("/v1/store")(routes.overview)
    guarded.get("/v1/store/documents")(routes.documents)
    guarded.get("/v1/store/passages")(routes.passages)
    guarded.get("/v1/store/samples")(routes.samples)

    @guarded.get("/metrics")
    async def figures(caller: Admitted) -> Response:
        if caller.scope is not None:
            cause = "the metrics count every key's requests; use a key without a scope"
            raise ApiError(403, "out_of_scope", cause)
        return Response(generate_latest(metrics.registry), media_type=CONTENT_TYPE_PLAIN_0_0_4)

    @app.api_route("/healthz", methods=["GET", "HEAD"])
    async def liveness() -> Response:
        status = "ok" if poller.is_healthy else "degraded"
        body = {"status": status, "snapshot": engine.snapshot}
        if engine.view.runtime.compute.device_error:  # only a restart cures it
            return JSONResponse(body | {"status": "failed"}, 503)
        return JSONResponse(body)

    @app.api_route("/readyz", methods=["GET", "HEAD"])
    async def readiness() -> Response:
        body: dict[str, object] = {"ready": poller.is_ready, "snapshot": engine.snapshot}
        if missing := [role for role, is_up in poller.models.items() if not is_up]:
            body["missing_models"] = missing
        # It stays ready: all replicas would leave at once, though `auto` can read.
        if (is_up := poller.is_adapter_endpoint_up) is not None:
            body["adapter_endpoint"] = "up" if is_up else "down"
        return JSONResponse(body, 200 if body["ready"] else 503)

    add_page(app.router)
    app.include_router(guarded)
    for kind in (ApiError, LorakilnError, HTTPException, Exception):
        app.add_exception_handler(kind, _failure)
    return metrics.around(access.with_cors(app))


async def _failure(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        cause = f"there is no route {request.method} {request.url.path:.100}"
        error = ApiError(error.status_code, "unknown_route", cause)
    caller = getattr(request.state, "caller", None)
    return api_error(error, is_scoped=bool(caller and caller.scope)).response()
