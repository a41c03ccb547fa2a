"""The Python interface for asking a store."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from lorakiln.objects.locate import Location
from lorakiln.schemas.asking import DEFAULT_MAX_TOKENS, DEFAULT_MODE, Message, Mode, Rule, Sampling
from lorakiln.schemas.config import Precision
from lorakiln.schemas.errors import ConfigError
from lorakiln.schemas.results import Answer, SearchResult
from lorakiln.schemas.settings import Layers
from lorakiln.serving.desk import Desk
from lorakiln.serving.filtering import Filter
from lorakiln.serving.reader import Reader
from lorakiln.serving.request import Request


class Engine:
    """Answers from the snapshot that was the store's latest when the engine was made, and from
    the latest again after `refresh`, or once a file that it needs has been removed.

    Each model loads when it is first needed. Threads may share an engine, and then share passes.
    `base_model` names another copy of the store's base model, if this machine keeps it elsewhere.
    `config` overrides the store's `ask` settings.
    """

    def __init__(
        self,
        store: Location,
        *,
        base_model: Location | None = None,
        precision: Precision = "auto",
        config: Layers = None,
    ) -> None:
        self._desk = Desk(Reader(store, base_model, precision, config=config))

    @property
    def snapshot(self) -> int:
        return self._desk.reader.snapshot.number

    def refresh(self) -> bool:
        """Takes the store's latest snapshot. False if that is the one that it had."""
        return self._desk.refresh()

    def search(
        self,
        query: str,
        k: int | None = None,
        *,
        documents: Iterable[str] | None = None,
        metadata: Mapping[str, Any] | None = None,
    ) -> SearchResult:
        """The nearest passages, weighed as far as retrieval alone can say."""
        return self._desk.search(Request(query, k=k, filter=Filter.of(documents, metadata)))

    def ask(
        self,
        question: str,
        mode: Mode = DEFAULT_MODE,
        k: int | None = None,
        compose: Rule | None = None,
        max_tokens: int = DEFAULT_MAX_TOKENS,
        *,
        documents: Iterable[str] | None = None,
        metadata: Mapping[str, Any] | None = None,
        history: Sequence[Mapping[str, Any]] = (),
        sampling: Sampling | None = None,
    ) -> Answer:
        """Without `k` or `compose`, those of the store's recipe hold, or else lorakiln's.

        `documents` and `metadata` limit the passages, and so the adapters. `history` has the
        earlier messages, each with a `role` and its `content`.
        """
        if not all(isinstance(m, Mapping) and isinstance(m.get("content"), str) for m in history):
            raise ConfigError('history takes messages such as {"role": "user", "content": "Hi"}')
        earlier = [Message(message.get("role", ""), message["content"]) for message in history]
        filter, sampling = Filter.of(documents, metadata), sampling or Sampling()
        request = Request(question, mode, k, compose, max_tokens, earlier, filter, sampling)
        return self._desk.ask(request)
