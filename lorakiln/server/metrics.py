"""Keeps the server's Prometheus metrics. No label holds anything that a client wrote."""

import time
from collections.abc import Iterator
from types import SimpleNamespace

from prometheus_client import CollectorRegistry, Counter, Histogram, Metric, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from lorakiln.question_log.writer import QuestionLogWriter
from lorakiln.schemas.results import Answer
from lorakiln.server import limits
from lorakiln.server.admission import Admission
from lorakiln.server.poller import SnapshotPoller

_SECONDS = (0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60)
_NO_CACHE = SimpleNamespace(bytes=0, hits=0, misses=0)
"""Stands in while vLLM does all the decoding."""


class ServerMetrics:
    def __init__(
        self, poller: SnapshotPoller, admission: Admission, question_log: QuestionLogWriter | None
    ) -> None:
        self._poller, self._admission, self._question_log = poller, admission, question_log
        self.registry = registry = CollectorRegistry()

        def counter(name: str, help: str, *labels: str) -> Counter:
            return Counter(name, help, labels, "lorakiln", registry=registry)

        self._requests = counter("requests", "HTTP requests.", "route", "status")
        self._answers = counter("answers", "Answers, by their support.", "mode", "outcome")
        self._sources = counter("sources", "Retrieved passages, by their use.", "route", "reason")
        self._tokens = counter("tokens", "Tokens, as in the replies' usage.", "kind")
        self.feedback = counter("feedback", "Ratings of answers.", "rating")
        self._seconds = Histogram(
            "lorakiln_request_seconds",
            "From a request to the end of its reply.",
            ["route"],
            registry=registry,
            buckets=_SECONDS,
        )
        ProcessCollector(registry=registry)
        registry.register(self)

    def count(self, answer: Answer) -> None:
        if answer.abstained or answer.small_talk:
            outcome = "abstained" if answer.abstained else "small-talk"
        else:
            outcome = "supported" if answer.supported else "unsupported"
        self._answers.labels(answer.mode, outcome).inc()
        for source in answer.sources:
            self._sources.labels(source.route, source.reason).inc()
        self._tokens.labels("prompt").inc(answer.usage.prompt_tokens)
        self._tokens.labels("completion").inc(answer.usage.completion_tokens)

    def around(self, app: ASGIApp) -> ASGIApp:
        async def timed(scope: Scope, receive: Receive, send: Send) -> None:
            started, status = time.perf_counter(), 500

            async def noting(message: Message) -> None:
                nonlocal status
                status = message.get("status", status)
                await send(message)

            try:
                await app(scope, receive, noting)
            finally:
                route = getattr(scope.get("route"), "path", "other")
                self._requests.labels(route, status).inc()
                self._seconds.labels(route).observe(time.perf_counter() - started)

        return timed

    def collect(self) -> Iterator[Metric]:
        view, count = self._poller.engine.view, len(self._admission.under_way)
        generator, compute = view.runtime.models.peek("generator"), view.runtime.compute
        cache = generator.adapters if generator else _NO_CACHE
        gauges = {
            "snapshot": ("The snapshot that new requests get.", view.snapshot.number),
            "snapshot_created_timestamp_seconds": (
                "When the served snapshot was committed.",
                view.snapshot.created.timestamp(),
            ),
            "ready": ("Whether the server can answer.", self._poller.is_ready),
            "store_up": ("Whether the last poll of the store worked.", self._poller.is_healthy),
            "requests_at_work": ("Requests being answered.", min(count, limits.AT_WORK)),
            "requests_queued": ("Requests waiting their turn.", max(0, count - limits.AT_WORK)),
            "adapter_cache_bytes": ("Adapters in memory.", cache.bytes),
        }
        counters = {
            "adapter_cache_hits": ("Adapters that were in memory.", cache.hits),
            "adapter_cache_misses": ("Adapters that weren't in memory.", cache.misses),
            "passes": ("Forward passes of the base model.", compute.passes),
            "pass_sequences": ("Answers in each pass, summed.", compute.sequences),
        }
        if remote := view.remote:
            gauges["adapter_endpoint_up"] = "Whether vLLM decodes.", not remote.client.problem
            counters["adapter_endpoint_decoded"] = "Prompts that vLLM answered.", remote.decoded
            counters["adapter_endpoint_failed"] = "Prompts that it failed.", remote.failed
        if log := self._question_log:
            gauges["question_log_pending"] = "Rows that are yet to be written.", log.pending
            counters["question_log_written"] = "Rows written.", log.written
            counters["question_log_dropped"] = "Rows lost to a full buffer.", log.dropped
        for kind, each in ((GaugeMetricFamily, gauges), (CounterMetricFamily, counters)):
            yield from (kind(f"lorakiln_{name}", *figure) for name, figure in each.items())
        models = GaugeMetricFamily(
            "lorakiln_model_up", "Whether a model is loaded.", labels=["role"]
        )
        for role, is_up in self._poller.models.items():
            models.add_metric([role], is_up)
        yield models
