"""Infers the source of a stored document for which the store records none.

In doubt it names every source that is possible, since a refusal costs less than a loss.
"""

from contextlib import suppress
from functools import cache, cached_property
from pathlib import Path

from lorakiln.corpus.sources import SourceLocation, names_above
from lorakiln.pipelines.planning.baseline import Baseline


class Inference:
    def __init__(self, baseline: Baseline, sources: list[SourceLocation]) -> None:
        # Every source was as the store has it at this time, or later.
        since = min(baseline.written(part.passages) for part in baseline.parts)
        self._listings = [_Listing(source, since) for source in sources]
        origins = {row.origin for row in baseline.first_rows()}
        self._strange = [
            each
            for each in self._listings
            if not each.source.is_file and origins.isdisjoint(each.files)
        ]
        """These have no file that the store knows: they are new, empty, or the wrong folder."""
        self._suspects = cache(self._find_suspects)

    def sources(self, origin: str) -> list[SourceLocation]:
        """Returns the sources from which a document of the file `origin` may have gone."""
        suspects, is_proven = self._suspects(origin)
        # An untouched empty folder may be a missing mount, unless the loss is explained.
        strange = [each for each in self._strange if not is_proven or each.has_changed("")]
        return [each.source for each in dict.fromkeys(suspects + strange)]

    def is_foreign(self, origin: str) -> bool:
        """Says whether no source has the file, or shows any sign of having lost it."""
        return not self._suspects(origin)[0]

    def _find_suspects(self, origin: str) -> tuple[list["_Listing"], bool]:
        if having := [each for each in self._listings if origin in each.files]:
            proven = [each for each in having if each.files[origin]]
            return proven or having, bool(proven)
        folder, having = self._deepest_folder(origin)
        suspects = [each for each in having if each.may_have_lost(folder)]
        return suspects, any(each.has_surely_lost(folder) for each in suspects)

    def _deepest_folder(self, origin: str) -> tuple[str, list["_Listing"]]:
        """Returns the deepest of the file's folders that any source has, and those sources."""
        listings = [each for each in self._listings if not each.source.is_file]
        for folder in reversed([*names_above(origin)][:-1]):
            if having := [e for e in listings if folder in e.folders or e.changed_at(folder)]:
                return folder, having
        return "", listings


class _Listing:
    def __init__(self, source: SourceLocation, since: float) -> None:
        self.source, self._since = source, since
        self.files = {e.name: max(e.modified, e.touched) > since for e in source.entries()}
        """Says of each file whether it has changed."""

    @cached_property
    def folders(self) -> dict[str, bool]:
        """Says of each folder with files below it whether one of its own has changed."""
        folders = {"": False} | {f: False for name in self.files for f in names_above(name)}
        return folders | {n.rpartition("/")[0]: True for n, is_new in self.files.items() if is_new}

    def changed_at(self, folder: str) -> float:
        """Returns when a local folder last gained or lost an entry, or 0 if there is none."""
        with suppress(OSError):
            if "://" not in self.source.name:
                return Path(self.source.name, folder).stat().st_ctime
        return 0

    def has_changed(self, folder: str) -> bool:
        """A bucket doesn't tell, and counts as changed."""
        return not 0 < self.changed_at(folder) <= self._since

    def may_have_lost(self, folder: str) -> bool:
        return self.has_changed(folder) or folder not in self.folders

    def has_surely_lost(self, folder: str) -> bool:
        """Says whether the folder has changed while none of its files has."""
        return self.changed_at(folder) > self._since and not self.folders.get(folder)
