"""Remembers from which source each document last came. It holds only hashes.

It lies outside the snapshots, so that moving a corpus commits nothing, and it remembers removed
documents too, so that it is still right after a rollback.
"""

import json
from contextlib import suppress

from pydantic import BaseModel

from lorakiln.schemas.keys import digest
from lorakiln.store import migrations
from lorakiln.store.files import Files

UNKNOWN = ""


class SourceMap(BaseModel):
    documents: dict[str, list[str]] = {}
    """Lists the documents by their source. Those of `rest` are left out."""
    rest: str = UNKNOWN
    """Names the largest source, from which all other documents came."""
    given: list[str] = []
    """Lists the sources of the last bake."""
    tables: dict[str, str] = {}
    """Has a seal for each Delta or Iceberg table, by which a bake sees that it is unchanged."""


def short_hash(name: str) -> str:
    return digest("source", name)[:12]


class Sources:
    def __init__(self, files: Files) -> None:
        self._files = files

    def read(self) -> SourceMap:
        """Returns an empty map if there is none, or it is damaged."""
        if number := self._files.highest("sources"):
            with suppress(ValueError, KeyError, TypeError):
                stored = json.loads(self._files.read_if_there(_name(number)) or b"")
                return SourceMap.model_validate(migrations.source_map(stored))
        return SourceMap()

    def put(self, sources: SourceMap) -> None:
        earlier = self._files.numbers("sources")
        self._files.create(_name(max(earlier, default=0) + 1), sources.model_dump_json().encode())
        for number in earlier:
            self._files.delete(_name(number))


def _name(number: int) -> str:
    return f"sources/{number:08}.json"
