"""Loads the models that the `ask` settings name, and tries again those that failed to load."""

import logging
import pkgutil
import threading
import time
from typing import Any

from lorakiln.models.compute import ComputeThread, Runtime
from lorakiln.models.hub import find_model
from lorakiln.schemas.config import Ask, AskRole, Model
from lorakiln.schemas.errors import ConfigError, LorakilnError, UnavailableError

log = logging.getLogger(__name__)

PAUSE = 10
"""After a failure, questions do without a model for so many seconds, and for longer if failing
took long."""
_ROLES: dict[AskRole, tuple[str, str]] = {
    "reader": ("span_reader:SpanReader", "answers are worse without a reader"),
    "segment_ranker": ("reranker:Reranker", "answers are worse without a reader"),
    "second_reader": (
        "seq2seq_reader:Seq2SeqReader",
        "no answer is verified without a second reader",
    ),
    "generative_reader": ("chat_model:ChatModel", "answers are quotations"),
    "reranker": ("reranker:Reranker", "nothing can be retrieved without the reranker"),
    "entailment_judge": ("entailment:Entailment", "rewordings are missed without a judge"),
    "paraphrase_judge": ("seq2seq_reader:Seq2SeqReader", "rewordings are missed without a judge"),
}
"""Names each role's class, whose import takes seconds, and what follows from its failure."""


class ModelLoader:
    """Holds one model, for all roles, snapshots and threads, or the reason why it didn't load."""

    def __init__(self, role: AskRole, model: Model, compute: ComputeThread) -> None:
        self.model: Any = None
        self.error: LorakilnError | None = None
        self._role, self._name, self._compute = role, model, compute
        self._lock, self._due = threading.Lock(), 0.0

    def load(self, at_once: bool = False) -> Any:
        """Returns the model, or None. Nobody waits for a retry that another thread has begun."""
        if self.model is None and self._lock.acquire(blocking=not self.error):
            try:
                if self.model is None and (at_once or time.monotonic() >= self._due):
                    self._attempt()
            finally:
                self._lock.release()
        return self.model

    def require(self) -> Any:
        if self.load() is None and self.error:
            raise type(self.error)(f"ask.{self._role}: {self.error}")
        return self.model

    def _attempt(self) -> None:
        (kind, loss), began, folder = _ROLES[self._role], time.monotonic(), None
        try:
            folder = find_model(self._name).folder
            make = pkgutil.resolve_name(f"{__package__}.{kind}")
            self.model = self._compute.run(lambda: make(folder))
        except (ConfigError, UnavailableError) as error:
            if folder and isinstance(error, UnavailableError):  # the GPU or the memory failed
                raise
            if not self.error:
                log.warning("%s, until ask.%s loads: %s", loss, self._role, error)
            self._due = (now := time.monotonic()) + PAUSE + 5 * (now - began)
            self.error = type(error)(str(error))  # without the traceback, which may hold weights


def loader_for(role: AskRole, settings: Ask, runtime: Runtime) -> ModelLoader:
    model = settings.model(role)
    key = f"{_ROLES[role][0]} {model.model} {model.revision}"
    return runtime.models.get(key, key, lambda: ModelLoader(role, model, runtime.compute))
