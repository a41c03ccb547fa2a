"""Is a route's only way to the store, and so keeps every route within its caller's scope."""

import secrets
from collections.abc import Callable
from typing import TypeVar

from lorakiln.answering.engine import Engine, OnText
from lorakiln.answering.request import AskRequest
from lorakiln.answering.snapshot import SnapshotView
from lorakiln.schemas.keys import digest
from lorakiln.schemas.results import Answer, SearchResult
from lorakiln.server.keys import Key

Result = TypeVar("Result")
_RANDOM, _TAG = 20, 12
"""An answer's id has so many hex digits of chance, and then so many that tie it to a key."""


class Caller:
    def __init__(self, engine: Engine, key: Key) -> None:
        self._engine, self.name, self.scope = engine, key.name, key.scope

    def view(self) -> SnapshotView:
        """Returns the served snapshot without asking the store for erases, so only for counts."""
        return self._engine.view.within(self.scope)

    def read(self, read: Callable[[SnapshotView], Result]) -> Result:
        return self._engine.from_one_snapshot(read, self.scope)

    def find(self, request: AskRequest) -> SearchResult:
        return self._engine.find(request, self.scope)

    def answer(self, request: AskRequest, on_text: OnText) -> Answer:
        return self._engine.answer(request, on_text, self.scope)

    def new_id(self) -> str:
        """Returns an id for an answer, from which any server can tell that it is this key's."""
        return self._tagged(secrets.token_hex(_RANDOM // 2))

    def may_rate(self, id: str) -> bool:
        return self.scope is None or id == self._tagged(id[:_RANDOM])

    def _tagged(self, random: str) -> str:
        return random + digest("answer", random, self.name)[:_TAG]
