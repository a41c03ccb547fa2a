"""Stores the reports of bakes, under names that say when each finished and whether it failed."""

import re
import uuid
from collections.abc import Iterable, Iterator
from contextlib import suppress

from lorakiln.schemas.runs import Run
from lorakiln.store.files import Files
from lorakiln.store.parallel import in_parallel

_NAME = re.compile(r"runs/\d{8}T[\d.]+Z-\w+-(ok|failed)\.json")


class Runs:
    def __init__(self, files: Files) -> None:
        self._files = files

    def put(self, run: Run) -> None:
        end = f"{uuid.uuid4().hex[:8]}-{'failed' if run.error else 'ok'}"
        name = f"runs/{run.finished:%Y%m%dT%H%M%S.%fZ}-{end}.json"
        self._files.create(name, run.model_dump_json(indent=1).encode())

    def names(self) -> list[str]:
        """Returns the reports' names, the newest first."""
        return sorted(filter(_NAME.fullmatch, self._files.names("runs")), reverse=True)

    def read(self, names: Iterable[str]) -> Iterator[Run]:
        """Yields the named reports, and skips any that is damaged or was deleted meanwhile."""
        return filter(None, in_parallel(self._read, names))

    def scrub(self, words: set[str]) -> None:
        """Removes from the reports every message that has one of the words."""
        spellings = words | {repr(word)[1:-1] for word in words}
        pattern = re.compile("|".join(rf"(?<!\w){re.escape(each)}(?!\w)" for each in spellings))
        for name, run in zip(names := self.names(), in_parallel(self._read, names), strict=True):
            if run is None:
                self._files.delete(name)
                continue
            error = run.error
            if error and pattern.search(error.message):
                error = type(error)(error.kind, "it named a document that was erased")
            problems = [message for message in run.problems if not pattern.search(message)]
            if (error, problems) != (run.error, run.problems):
                self.put(run.model_copy(update={"error": error, "problems": problems}))
                self._files.delete(name)

    def _read(self, name: str) -> Run | None:
        with suppress(ValueError):
            return Run.model_validate_json(self._files.read_if_there(name) or b"")
        return None


def succeeded(name: str) -> bool:
    return name.endswith("-ok.json")
