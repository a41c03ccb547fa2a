"""question -> search -> load adapters -> compose -> generate -> answer with sources"""

import os
import threading
from functools import cached_property
from typing import TYPE_CHECKING, get_args

from lorakiln.models import composition
from lorakiln.models.hub import ModelFiles, find_exactly
from lorakiln.objects.locate import Location
from lorakiln.schemas.asking import (
    DEFAULT_K,
    DEFAULT_MAX_TOKENS,
    DEFAULT_MODE,
    DEFAULT_RULE,
    Mode,
    Rule,
)
from lorakiln.schemas.config import Model, Precision
from lorakiln.schemas.errors import ConfigError, InputError
from lorakiln.schemas.results import Answer, SearchResult, Source
from lorakiln.schemas.snapshot import Snapshot
from lorakiln.store.store import Store

if TYPE_CHECKING:
    from lorakiln.serving.generator import Generator
    from lorakiln.serving.retriever import Hit, Retriever


class Engine:
    """Answers from the snapshot that was the store's latest when the engine was made.

    Each model loads when it is first needed. Threads may share an engine, and take turns.
    `base_model` names another copy of the store's base model, if this machine keeps it elsewhere.
    """

    def __init__(
        self, store: Location, *, base_model: Location | None = None, precision: Precision = "auto"
    ) -> None:
        _require_choice("precision", precision, get_args(Precision))
        self._store = Store(store)
        self._snapshot = self._store.current()
        self._copy = None if base_model is None else find_base(self._snapshot, base_model)
        self._precision = precision
        self._lock = threading.Lock()

    @property
    def snapshot(self) -> int:
        return self._snapshot.number

    def search(self, query: str, k: int = DEFAULT_K) -> SearchResult:
        """The nearest passages, with the weights that `ask` would give their adapters."""
        _require_query(query, k)
        with self._lock:
            hits = self._retriever.search(query, k)
        return SearchResult(self.snapshot, self._sources(hits, _weights(hits, DEFAULT_RULE)))

    def ask(
        self,
        question: str,
        mode: Mode = DEFAULT_MODE,
        k: int = DEFAULT_K,
        compose: Rule = DEFAULT_RULE,
        max_tokens: int = DEFAULT_MAX_TOKENS,
    ) -> Answer:
        _require_query(question, k)
        _require_choice("mode", mode, get_args(Mode))
        _require_choice("compose", compose, get_args(Rule))
        if max_tokens < 1:
            raise ConfigError(f"max_tokens must be 1 or more, not {max_tokens}")
        with self._lock:
            generator = self._generator
            hits = [] if mode == "closed-book" else self._retriever.search(question, k)
            weights = [0.0] * len(hits) if mode == "context" else _weights(hits, compose)
            used = [(h.adapter, w) for h, w in zip(hits, weights, strict=True) if h.adapter and w]
            adapters = [self._store.adapters.read(file) for file, _ in used]
            adapter = (
                composition.compose(adapters, [weight for _, weight in used]) if used else None
            )
            passages = [] if mode == "parametric" else [hit.passage for hit in hits]
            answer = generator.reply(question, passages, adapter, max_tokens)
        return Answer(answer, False, mode, self.snapshot, self._sources(hits, weights))

    # Imported late: a mistyped store or argument shouldn't wait for torch to be told so.

    @cached_property
    def _retriever(self) -> "Retriever":
        from lorakiln.serving.retriever import Retriever

        return Retriever(self._store, self._snapshot)

    @cached_property
    def _generator(self) -> "Generator":
        folder = (self._copy or find_base(self._snapshot)).folder
        from lorakiln.serving.generator import Generator

        return Generator(folder, self._precision)

    def _sources(self, hits: list["Hit"], weights: list[float]) -> list[Source]:
        return [
            Source(
                document=hit.passage.document,
                title=hit.passage.title,
                text=hit.passage.text,
                score=hit.score,
                weight=weight,
                adapter_uri=self._store.files.absolute(hit.adapter.uri) if hit.adapter else None,
            )
            for hit, weight in zip(hits, weights, strict=True)
        ]


def find_base(snapshot: Snapshot, copy: Location | None = None) -> ModelFiles:
    base = snapshot.recipe.base
    if copy is not None and os.fspath(copy) != base.model:
        base = Model(model=os.fspath(copy))
    return find_exactly(base, snapshot.fingerprints.base, "base model")


def _weights(hits: list["Hit"], rule: Rule) -> list[float]:
    baked = iter(composition.weigh([hit.score for hit in hits if hit.adapter], rule))
    return [next(baked) if hit.adapter else 0.0 for hit in hits]


def _require_query(query: str, k: int) -> None:
    if not query.strip():
        raise InputError("the question is empty")
    try:
        query.encode()
    except UnicodeEncodeError:
        raise InputError("the question is not valid UTF-8") from None
    if k < 1:
        raise ConfigError(f"k must be 1 or more, not {k}")


def _require_choice(name: str, value: str, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise ConfigError(f"unknown {name} {value!r}; choose from {', '.join(choices)}")
