"""Keeps a server on the store's latest snapshot, and on its last good one if that fails."""

import logging
import math
import threading
import time

from lorakiln.generation.request import GenerationRequest
from lorakiln.objects.retry import retrying_for
from lorakiln.question_log.writer import QuestionLogWriter
from lorakiln.retrieval.filtering import Filter
from lorakiln.schemas.errors import brief
from lorakiln.serving.engine import Engine
from lorakiln.serving.http import limits
from lorakiln.serving.reading.models import load_reader
from lorakiln.serving.snapshot import SnapshotView

log = logging.getLogger(__name__)

_BACKOFF = 4
"""After a failure it waits so many times as long."""


class SnapshotPoller:
    def __init__(
        self, view: SnapshotView, seconds: float, question_log: QuestionLogWriter | None
    ) -> None:
        self.engine = Engine.from_view(view, _warm)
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
        """Whether it can answer, which in an outage of the store it can from its caches."""
        return not (self.engine.refusal or self.engine.view.runtime.compute.device_error)

    def __enter__(self) -> None:
        threading.Thread(target=self._poll, name="lorakiln-poller", daemon=True).start()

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


def _warm(view: SnapshotView) -> None:
    """Loads the indexes and the models, so that no request waits for them."""
    view.retriever.find("Ready?", 1, Filter(("*",)), judged=True)
    view.generator.generate([GenerationRequest("Ready?")], 1)
    view.gate.load()
    if view.settings.reader:
        load_reader(view.settings, view.runtime)
