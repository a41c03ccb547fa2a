"""Keeps a server on the latest snapshot that opens, and retries the models that it lacks."""

import logging
import math
import threading
import time
from functools import partial

from lorakiln.answering.engine import Engine
from lorakiln.answering.request import AskRequest, Query
from lorakiln.answering.snapshot import SnapshotView
from lorakiln.generation.request import GenerationRequest
from lorakiln.models import ask_models
from lorakiln.models.ask_models import ModelLoader
from lorakiln.objects.retry import retrying_for
from lorakiln.question_log.writer import QuestionLogWriter
from lorakiln.retrieval.filtering import Filter
from lorakiln.schemas.config import AskRole
from lorakiln.schemas.errors import brief
from lorakiln.schemas.trust import require_named
from lorakiln.server import limits
from lorakiln.server.keys import Keyring

log = logging.getLogger(__name__)

ENDPOINT_CHECK_SECONDS = 2.5
"""Shorter than the client's pause after a failure, so that no request has to make the check."""
_BACKOFF = 4
"""After a failure it waits so many times as long."""


class SnapshotPoller:
    def __init__(
        self,
        view: SnapshotView,
        seconds: float,
        question_log: QuestionLogWriter | None,
        keys: Keyring | None,
    ) -> None:
        self.engine = Engine.from_view(view, partial(_warm, keys))
        self._question_log, self._forgotten = question_log, view.tombstones
        self._problem: str | None = None
        self._asked = math.inf
        self._seconds = seconds
        self._ended = threading.Event()

    @property
    def is_healthy(self) -> bool:
        """Whether the last poll of the store worked, and the next doesn't hang."""
        return not self._problem and time.monotonic() < self._asked + limits.STORE_SECONDS

    @property
    def is_ready(self) -> bool:
        """Whether it can answer as it should, which in a store's outage it can from its caches."""
        has_failed = self.engine.refusal or self.engine.view.runtime.compute.device_error
        return not has_failed and all(self.models.values())

    @property
    def models(self) -> dict[AskRole, bool]:
        """Says of each `ask` model that the served snapshot needs whether it is loaded."""
        return {role: each.model is not None for role, each in _loaders(self.engine.view).items()}

    @property
    def is_adapter_endpoint_up(self) -> bool | None:
        """Whether `ask.adapter_endpoint` decodes, or None if there is none."""
        return not remote.client.problem if (remote := self.engine.view.remote) else None

    def __enter__(self) -> None:
        # Each has its own thread, since a download must not hold up an erase.
        for work in (self._poll, self._retry_models, self._check_adapter_endpoint):
            threading.Thread(target=work, name=f"lorakiln{work.__name__}", daemon=True).start()

    def __exit__(self, *_: object) -> None:
        self._ended.set()

    def _poll(self) -> None:
        while not self._ended.wait(self._seconds * (_BACKOFF if self._problem else 1)):
            view, problem = self.engine.view, None
            try:
                if (self.engine.refusal or not self._is_latest(view)) and self.engine.refresh():
                    log.info("serving snapshot %d", self.engine.view.snapshot.number)
            except Exception as error:  # nothing may end the polling
                problem = f"staying with snapshot {view.snapshot.number}: {brief(error)}"
            if refusal := self.engine.refusal:
                problem = f"answering nothing: {refusal}"
            if problem and problem != self._problem:
                log.warning("%s", problem)
            self._problem = problem
            self._pass_on_erases(self.engine.view)

    def _retry_models(self) -> None:
        """Comes before each pause ends, so that no request has to make the retry."""
        while not self._ended.wait(ask_models.PAUSE / 2):
            for role, loader in _loaders(self.engine.view).items():
                try:
                    if loader.model is None and loader.load(at_once=True):
                        log.info("loaded ask.%s", role)
                except Exception as error:  # nothing may end the retrying
                    log.warning("ask.%s didn't load: %s", role, brief(error))

    def _check_adapter_endpoint(self) -> None:
        while not self._ended.wait(ENDPOINT_CHECK_SECONDS):
            if remote := self.engine.view.remote:
                remote.client.check()

    def _pass_on_erases(self, view: SnapshotView) -> None:
        tombstones = [*view.tombstones, *view.erased_since]
        if self._question_log and tombstones != self._forgotten:
            self._question_log.forget(tombstones)
        self._forgotten = tombstones

    def _is_latest(self, view: SnapshotView) -> bool:
        self._asked = time.monotonic()
        try:
            with retrying_for(limits.STORE_SECONDS):
                return view.store.snapshots.is_latest(view.snapshot)
        finally:
            self._asked = math.inf


def _loaders(view: SnapshotView) -> dict[AskRole, ModelLoader]:
    settings, roles = view.settings, list[AskRole](["reranker"])
    if settings.reader:
        roles += ["reader", "segment_ranker", "second_reader"]
    if settings.reader and not settings.endpoint:
        roles.append("generative_reader")
    if view.matcher.needs_judges:
        roles += ["entailment_judge", "paraphrase_judge"]
    return {role: view.loader(role) for role in roles if getattr(settings, role)}


def _warm(keys: Keyring | None, view: SnapshotView) -> None:
    """Loads the indexes and the models, so that no request waits for them."""
    require_named(view.settings.endpoint)
    if remote := view.remote:
        remote.client.is_up()
    view.retriever.find("Ready?", 1, Filter(("*",)), judged=True)
    view.warm_generator(Query.of(AskRequest("Ready?"), view.settings))
    for loader in _loaders(view).values():
        loader.load()
    view.reader()  # for its endpoint
    if keys and keys.file:
        empty = view.within(Filter(()))  # it loads what all scopes share
        if view.snapshot.warmup and keys.has_scopes:
            empty.generator.generate([GenerationRequest("Ready?")], 1)
            log.warning(
                "keys with a scope get no adapter, since all build on a warm-up that may have "
                "learned any document; bake with --set train.warmup=false"
            )
