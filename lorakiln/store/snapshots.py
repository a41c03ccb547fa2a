"""Keeps the numbered log of commits. A record is written by put-if-absent, and never changes."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from pydantic import TypeAdapter, ValidationError

from lorakiln.schemas.errors import ConfigError, DamagedError, StoreError, UnavailableError, brief
from lorakiln.schemas.keys import checksum
from lorakiln.schemas.records import File
from lorakiln.schemas.snapshot import FORMAT_VERSION, Snapshot, Tombstone
from lorakiln.store.files import Files
from lorakiln.store.tombstones import merged, read_tombstones

_RECORDS = TypeAdapter(list[Snapshot])


class OvertakenError(UnavailableError):
    """Another writer took a commit's number first."""


class Snapshots:
    def __init__(self, files: Files) -> None:
        self._files = files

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
            with suppress(*[DamagedError] if past_damage else []):
                return self._read(number)
        return None

    def tombstones(self) -> list[Tombstone]:
        found: list[Tombstone] = []
        for number in reversed(self._files.numbers("snapshots")):
            legible, are_all = read_tombstones(self._files.read_if_there(_name(number)) or b"")
            found = legible + found
            if are_all:
                break
        return merged(found)

    def earlier(self, latest: Snapshot, number: int) -> Snapshot:
        """Returns the snapshot with that number, without any document that was erased since."""
        if not latest.oldest <= number <= latest.number:
            fate = "was removed by gc" if 0 < number < latest.oldest else "doesn't exist"
            raise ConfigError(
                f"snapshot {number} {fate}; the store has {latest.oldest} to {latest.number}"
            )
        return self.revised(latest).get(number) or self._read(number)

    def history(self, latest: Snapshot) -> list[Snapshot]:
        """Returns every snapshot that `earlier` can open, the oldest first."""
        revised, found = self.revised(latest), []
        for number in range(latest.oldest, latest.number):
            with suppress(DamagedError):
                found.append(revised.get(number) or self._read(number))
        return [*found, latest]

    def revised(self, latest: Snapshot) -> dict[int, Snapshot]:
        if latest.revisions is None:
            return {}
        with _known_keys(self._files.absolute(latest.revisions.uri)):
            records = _RECORDS.validate_json(self._files.read(latest.revisions))
        return {record.number: record for record in records}

    def put_revisions(self, records: list[Snapshot]) -> File:
        data = _RECORDS.dump_json(records, indent=1)
        return self._files.put(f"revisions/{checksum(data)[:32]}.json", data)

    def commit(self, snapshot: Snapshot) -> Snapshot:
        name = _name(snapshot.number)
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
        where = self._files.absolute(name := _name(number))
        try:
            record = json.loads(self._files.read(name))
            if record["format_version"] > FORMAT_VERSION:
                raise StoreError(
                    f"{where} has format {record['format_version']}, and this "
                    f"lorakiln reads up to {FORMAT_VERSION}; upgrade lorakiln"
                )
            with _known_keys(where):
                return Snapshot.model_validate(record)
        except (ValueError, KeyError, TypeError) as error:
            raise DamagedError(
                f"{where} is damaged: {brief(error)}; roll back to an earlier snapshot"
            ) from error


@contextmanager
def _known_keys(where: str) -> Iterator[None]:
    """Asks for an upgrade if a record's only fault is keys that this version doesn't know."""
    try:
        yield
    except ValidationError as error:
        problems, unknown_key = error.errors(), ("extra_forbidden", "unexpected_keyword_argument")
        if any(problem["type"] not in unknown_key for problem in problems):
            raise
        keys = ", ".join(".".join(map(str, problem["loc"])) for problem in problems[:3])
        raise StoreError(
            f"{where} has {keys}, which this lorakiln doesn't know; upgrade lorakiln"
        ) from error


def _name(number: int) -> str:
    return f"snapshots/{number:08}.json"
