"""Keeps the numbered log of commits. A record is written by put-if-absent, and never changes."""

import json
from contextlib import suppress
from typing import Any

from pydantic import TypeAdapter, ValidationError

from lorakiln.schemas.errors import ConfigError, DamagedError, StoreError, UnavailableError, brief
from lorakiln.schemas.keys import checksum
from lorakiln.schemas.records import File
from lorakiln.schemas.snapshot import FORMAT_VERSION, Snapshot, Tombstone
from lorakiln.store import migrations
from lorakiln.store.files import Files
from lorakiln.store.tombstones import Tombstones, merged, tombstones_in

_RECORDS = TypeAdapter(list[Snapshot])
_UNKNOWN_KEY = ("extra_forbidden", "unexpected_keyword_argument")

Revised = dict[int, Snapshot]


class OvertakenError(UnavailableError):
    """Another writer took a commit's number first."""


class Snapshots:
    def __init__(self, files: Files) -> None:
        self._files = files
        self.tombstones = Tombstones(files)

    def highest(self) -> int:
        return self._files.highest("snapshots")

    def is_latest(self, snapshot: Snapshot) -> bool:
        """Says whether the snapshot is the latest. It lists nothing, so it is cheap to poll."""
        if self._files.exists(_name(snapshot.number + 1)):
            return False
        # A store that was rebuilt or restored may have another record under the same number.
        record = self._files.read_if_there(_name(snapshot.number)) or b""
        return snapshot.commit_id.encode() in record

    def latest(self, past_damage: bool = False) -> Snapshot | None:
        for number in reversed(self._files.numbers("snapshots")):
            try:
                return self._read(number)
            except DamagedError:
                if not past_damage:
                    raise
        return None

    def erased(self) -> list[Tombstone]:
        """Returns the listed tombstones, and those of the records back to the first whole one."""
        found = self.tombstones.read()
        for number in reversed(self._files.numbers("snapshots")):
            legible, are_all = tombstones_in(self._files.read_if_there(_name(number)) or b"")
            found = legible + found
            if are_all:
                break
        return merged(found)

    def earlier(self, latest: Snapshot, number: int, revised: Revised | None = None) -> Snapshot:
        """Returns the snapshot with that number, without any document that was erased since."""
        if not latest.oldest <= number <= latest.number:
            fate = "was removed by gc" if 0 < number < latest.oldest else "doesn't exist"
            raise ConfigError(
                f"snapshot {number} {fate}; the store has {latest.oldest} to {latest.number}"
            )
        revised = self.revised(latest) if revised is None else revised
        return revised.get(number) or self._read(number)

    def history(self, latest: Snapshot, revised: Revised | None = None) -> list[Snapshot]:
        """Returns every snapshot that `earlier` can open, the oldest first."""
        revised, found = self.revised(latest) if revised is None else revised, []
        for number in range(latest.oldest, latest.number):
            with suppress(DamagedError):
                found.append(revised.get(number) or self._read(number))
        return [*found, latest]

    def revised(self, latest: Snapshot) -> Revised:
        records = self.revisions(latest.revisions) if latest.revisions else []
        return {record.number: record for record in records}

    def revisions(self, file: File | str) -> list[Snapshot]:
        name = file if isinstance(file, str) else file.uri
        try:
            return [self._parsed(name, record) for record in json.loads(self._files.read(file))]
        except (ValueError, KeyError, TypeError) as error:
            raise self._files.damaged(name, brief(error)) from error

    def put_revisions(self, records: list[Snapshot]) -> File:
        data = _RECORDS.dump_json(records, indent=1)
        return self._files.put(f"revisions/{checksum(data)[:32]}.json", data)

    def commit(self, snapshot: Snapshot) -> Snapshot:
        """Writes the record, with any listed tombstone that it lacks, and returns it."""
        name, tombstones = _name(snapshot.number), snapshot.tombstones + self.tombstones.read()
        snapshot = snapshot.model_copy(update={"tombstones": merged(tombstones)})
        try:
            if self._files.create(name, snapshot.model_dump_json(indent=1).encode()):
                return snapshot
        except UnavailableError:
            if not self._files.exists(name):
                raise
        # The write may have landed although its reply, or a retry of it, said otherwise.
        if self._read(snapshot.number).commit_id != snapshot.commit_id:
            raise OvertakenError(f"another writer committed {self._files.absolute(name)} first")
        return snapshot

    def _read(self, number: int) -> Snapshot:
        name = _name(number)
        try:
            return self._parsed(name, json.loads(self._files.read(name)))
        except (ValueError, KeyError, TypeError) as error:
            raise DamagedError(
                f"{self._files.absolute(name)} is damaged: {brief(error)}; roll back to an "
                "earlier snapshot"
            ) from error

    def _parsed(self, name: str, record: dict[str, Any]) -> Snapshot:
        """Returns the snapshot, and asks for an upgrade if its only fault is that it is newer."""
        where = self._files.absolute(name)
        if record["format_version"] > FORMAT_VERSION:
            raise StoreError(
                f"{where} has format {record['format_version']}, and this "
                f"lorakiln reads up to {FORMAT_VERSION}; upgrade lorakiln"
            )
        try:
            return Snapshot.model_validate(migrations.record(record, self._files))
        except ValidationError as error:
            if any(problem["type"] not in _UNKNOWN_KEY for problem in error.errors()):
                raise
            keys = ", ".join(".".join(map(str, each["loc"])) for each in error.errors()[:3])
            raise StoreError(
                f"{where} has {keys}, which this lorakiln doesn't know; upgrade lorakiln"
            ) from error


def _name(number: int) -> str:
    return f"snapshots/{number:08}.json"
