"""Reads the tombstones of a record that may be damaged, or of a newer format."""

import re
from collections.abc import Iterable

from pydantic import BaseModel

from lorakiln.schemas.snapshot import Tombstone

_HASH = re.compile(r"\b[0-9a-f]{32}\b")
_TOMBSTONE = re.compile(r'"id":\s*"([0-9a-f]{32})"([^}]*)')


class _Record(BaseModel):
    tombstones: list[Tombstone]


def read_tombstones(record: bytes) -> tuple[list[Tombstone], bool]:
    """Returns the tombstones that can be made out, and whether those are surely all."""
    try:
        return _Record.model_validate_json(record).tombstones, True
    except ValueError:
        legible = _TOMBSTONE.findall(record.decode(errors="replace"))
        return [Tombstone(id, _HASH.findall(rest)) for id, rest in legible], False


def merged(tombstones: Iterable[Tombstone]) -> list[Tombstone]:
    """Returns one tombstone for each id, with all of its versions."""
    versions: dict[str, set[str]] = {}
    for each in tombstones:
        versions.setdefault(each.id, set()).update(each.versions)
    return [Tombstone(id, sorted(hashes)) for id, hashes in versions.items()]
