"""The numbered log of commits. A record appears whole, by put-if-absent, and never changes."""

import json
import re

from lorakiln.schemas.errors import StoreError, UnavailableError, brief
from lorakiln.schemas.snapshot import FORMAT_VERSION, Snapshot
from lorakiln.store.files import Files

_RECORD = re.compile(r"snapshots/(\d{8,})\.json")


class Snapshots:
    def __init__(self, files: Files) -> None:
        self._files = files

    def latest(self) -> Snapshot | None:
        matches = map(_RECORD.fullmatch, self._files.names("snapshots"))
        number = max((int(match[1]) for match in matches if match), default=None)
        return None if number is None else self.read(number)

    def read(self, number: int) -> Snapshot:
        name = _name(number)
        try:
            record = json.loads(self._files.read(name))
            if record["format_version"] > FORMAT_VERSION:
                raise StoreError(
                    f"{self._files.absolute(name)} has format {record['format_version']}, and this "
                    f"lorakiln reads up to {FORMAT_VERSION}; upgrade lorakiln"
                )
            return Snapshot.model_validate(record)
        except (ValueError, KeyError, TypeError) as error:
            raise StoreError(f"{self._files.absolute(name)} is damaged: {brief(error)}") from error

    def commit(self, snapshot: Snapshot) -> bool:
        """False if another writer took the number first."""
        name = _name(snapshot.number)
        try:
            if self._files.create(name, snapshot.model_dump_json(indent=1).encode()):
                return True
        except UnavailableError:
            if not self._files.exists(name):
                raise
        # The write may have landed although its reply, or a retry of it, said otherwise.
        return self.read(snapshot.number).commit_id == snapshot.commit_id


def _name(number: int) -> str:
    return f"snapshots/{number:08}.json"
