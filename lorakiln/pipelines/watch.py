"""Follows the sources, and bakes what changes. It polls, which works on buckets and mounts too."""

import logging
import os
from collections.abc import Iterator
from dataclasses import dataclass, fields
from itertools import count
from time import sleep
from typing import Any

from lorakiln.corpus.source_file import SourceFile
from lorakiln.corpus.sources import SourceLocation, is_readable, lone_file
from lorakiln.objects.locate import Location
from lorakiln.pipelines.bake import bake
from lorakiln.pipelines.options import BakeOptions, called_with
from lorakiln.schemas.config import Reading
from lorakiln.schemas.durations import Duration, argument_seconds
from lorakiln.schemas.errors import ConfigError, LorakilnError, UnavailableError
from lorakiln.schemas.results import BakeReport
from lorakiln.schemas.settings import resolve
from lorakiln.schemas.trust import require_named_or_near
from lorakiln.store.store import Store

log = logging.getLogger(__name__)

LONGEST_PAUSE = 300
FORCE_EVERY = 12
"""A file that never stops changing is baked at one poll in so many."""
RECOUNT_EVERY = 12
"""With `min_questions`, the question log is counted again at one poll in so many."""
_ONCE = ("allow_mass_delete", "allow_retrain", "retry_failed")
"""The options that hold for the first bake alone: the caller has not seen later changes."""

Listing = dict[tuple[str, str], str]
"""Each file's tag, by its source and name. A Delta or Iceberg table's name ends in a slash."""


@dataclass(frozen=True, kw_only=True)
class WatchOptions(BakeOptions):
    every: Duration = 5


@called_with(WatchOptions)
def watch(options: WatchOptions) -> Iterator[BakeReport]:
    """Yields the report of a full bake, and then of each refresh. It takes `bake`'s arguments.

    A file that is still being written waits. After the first bake, no error ends it.
    """
    if options.dry_run or options.changed is not None:
        raise ConfigError("watching goes with neither a dry run nor a list of changes")
    pause = max(argument_seconds("every", options.every), 0.01)
    arguments = {each.name: getattr(options, each.name) for each in fields(BakeOptions)}
    baked: Listing | None = None
    last: Listing = {}
    failures, unfinished, reading = 0, False, Reading()
    for poll in count():
        try:
            reading = _reading(options) if baked is None else reading
            before, last = last, _listing(options, reading)
            due = _differences(baked or {}, last)
            if poll % FORCE_EVERY:
                due -= _differences(before, last)
            recounts = options.min_questions and (unfinished or not poll % RECOUNT_EVERY)
            if recounts and baked is not None and not due:
                trial: dict[str, Any] = arguments | {"changed": [], "dry_run": True}
                unfinished = bool(bake(**trial).passages.trained)
            if baked is None or due or unfinished:
                # A folder that can't be listed, or can be again, is for a full scan to make out.
                known = (name.endswith("/") or is_readable(name, reading) for _, name in due)
                named = baked is not None and all(known)
                documents = due - _lone_listing(options.augmentations).keys()
                arguments["changed"] = sorted({name for _, name in documents}) if named else None
                report = bake(**arguments)
                baked = last if baked is None else _updated(baked, last, due)
                arguments |= dict.fromkeys(_ONCE, False)
                unfinished = bool(report.passages.unbaked and report.passages.trained)
                yield report
            failures = 0
        except LorakilnError as error:
            if baked is None and not isinstance(error, UnavailableError):
                raise
            log.error("%s; trying again", error)
            failures += 1
        sleep(max(pause, min(pause * 2 ** min(failures, 20), LONGEST_PAUSE)))


def _reading(options: BakeOptions) -> Reading:
    """Returns the settings that add files to follow, which the store may remember."""
    previous = Store(options.store).snapshots.latest()
    source = resolve(options.preset, previous.recipe if previous else None, options.settings).source
    require_named_or_near(source.pairs, [*options.locations, options.store])
    return source.model_copy(update={"include": (), "exclude": ()})


def _listing(options: BakeOptions, reading: Reading) -> Listing:
    """Lists the sources' files of known formats, and the files of pairs."""
    listing: Listing = {}
    for location in options.locations:
        source = SourceLocation(location, reading)
        entries, tables = source.contents()
        listing |= {(table.uri, f"{table.name}/"): _tag(table) for table in tables}
        for entry in entries:
            if entry.error or is_readable(entry.name, reading):
                listing[source.objects.uri, entry.name] = entry.error or entry.tag
    return listing | _lone_listing(reading.pairs) | _lone_listing(options.augmentations)


def _tag(table: SourceFile) -> str:
    try:
        return table.version.tag if table.version else "damaged"
    except ConfigError as error:  # for the bake to raise, unless it leaves the table out
        return str(error)


def _lone_listing(location: Location | None) -> Listing:
    file = lone_file(os.fspath(location)) if location else None
    found = file and file.objects.entry(file.name)
    return {(file.uri, file.name): found.tag} if file and found else {}


def _differences(one: Listing, other: Listing) -> set[tuple[str, str]]:
    return {key for key, _ in one.items() ^ other.items()}


def _updated(baked: Listing, last: Listing, due: set[tuple[str, str]]) -> Listing:
    kept = {key: tag for key, tag in baked.items() if key not in due}
    return kept | {key: last[key] for key in due if key in last}
