"""Stores lists that one command leaves for a later one, which acts on them and deletes them."""

import uuid
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from typing import Generic, TypeVar

from pydantic import TypeAdapter

from lorakiln.store.files import Files
from lorakiln.store.parallel import in_parallel

Item = TypeVar("Item")
_adapter = cache(TypeAdapter)


class Notes(Generic[Item]):
    def __init__(self, files: Files, folder: str, item: type[Item]) -> None:
        self._files = files
        self._folder = folder
        self._list = _adapter(list[item])  # type: ignore[valid-type]

    def put(self, items: list[Item]) -> str:
        name = f"{self._folder}/{uuid.uuid4().hex}.json"
        self._files.create(name, self._list.dump_json(items, indent=1))
        return name

    def read(self) -> dict[str, list[Item]]:
        """Returns the notes by name. A damaged note is empty, since its writer can be run again."""
        names = [name for name in self._files.names(self._folder) if name.endswith(".json")]
        return dict(zip(names, in_parallel(self._read, names), strict=True))

    def clear(self, names: Iterable[str]) -> None:
        for name in names:
            self._files.delete(name)

    def _read(self, name: str) -> list[Item]:
        with suppress(ValueError):
            return self._list.validate_json(self._files.read_if_there(name) or b"")
        return []
