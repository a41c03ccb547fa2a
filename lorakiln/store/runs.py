"""Stores the reports of bakes, under names that say when each finished and whether it failed."""

import re
import uuid
from collections.abc import Iterable, Iterator
from contextlib import suppress

from lorakiln.schemas.runs import Run, Stale
from lorakiln.store.files import Files
from lorakiln.store.parallel import in_parallel

_NAME = re.compile(r"runs/\d{8}T[\d.]+Z-\w+-(ok|failed)\.json")
_ERASED = "it named a document that was erased"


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

    def stale(self) -> list[Stale]:
        """Returns what is stale, as the newest report has it."""
        return next((run.stale for run in map(self._read, self.names()) if run), [])

    def scrub(self, words: set[str]) -> None:
        """Removes from the reports every message that has one of the words."""
        spellings = words | {repr(word)[1:-1] for word in words}
        pattern = re.compile("|".join(rf"(?<!\w){re.escape(each)}(?!\w)" for each in spellings))
        ends = (
            id[n + 1 :] for id in words if id[:1] == "@" for n in range(len(id)) if id[n] == "/"
        )
        files = words.union(ends)  # a qualified id ends in its file's name
        for name, run in zip(names := self.names(), in_parallel(self._read, names), strict=True):
            if run is None:
                self._files.delete(name)
                continue
            error = run.error
            if error and pattern.search(error.message):
                error = type(error)(error.kind, _ERASED)
            problems = [message for message in run.problems if not pattern.search(message)]
            stale = [
                Stale("", each.documents, _ERASED) if pattern.search(each.reason) else each
                for each in run.stale
                if each.file not in files
            ]
            if (error, problems, stale) != (run.error, run.problems, run.stale):
                changes = {"error": error, "problems": problems, "stale": stale}
                self.put(run.model_copy(update=changes))
                self._files.delete(name)

    def _read(self, name: str) -> Run | None:
        with suppress(ValueError):
            return Run.model_validate_json(self._files.read_if_there(name) or b"")
        return None


def succeeded(name: str) -> bool:
    return name.endswith("-ok.json")
