"""Follows the sources, and bakes what changes. It polls, which works on buckets and mounts too."""

import logging
from collections.abc import Iterator, Sequence
from itertools import count
from time import sleep
from typing import Any

from lorakiln.corpus.formats import is_known
from lorakiln.corpus.sources import Source
from lorakiln.objects.locate import Location
from lorakiln.pipelines.bake import bake
from lorakiln.pipelines.order import listed
from lorakiln.schemas.config import Reading
from lorakiln.schemas.durations import Duration, argument_seconds
from lorakiln.schemas.errors import ConfigError, LorakilnError, UnavailableError
from lorakiln.schemas.results import BakeReport
from lorakiln.schemas.settings import Layers

log = logging.getLogger(__name__)

LONGEST_PAUSE = 300
PATIENCE = 12
"""A file that never stops changing is taken at every so many looks."""
_ONCE = ("allow_mass_delete", "allow_retrain", "retry_failed")
"""Consent is for what the caller has seen, not for whatever happens later."""

Listing = dict[tuple[str, str], str]
"""Each file's tag, by its source and name."""


def watch(
    sources: Location | Sequence[Location],
    store: Location,
    config: Layers = None,
    *,
    every: Duration = 5,
    **options: Any,
) -> Iterator[BakeReport]:
    """Yields the report of a full bake, and then of each refresh. `options` are `bake`'s.

    A file that is still being written waits. After the first bake, no error ends it.
    """
    if options.get("dry_run") or options.get("changed") is not None:
        raise ConfigError("watching goes with neither a dry run nor a list of changes")
    pause, locations = max(argument_seconds("every", every), 0.01), listed(sources)
    baked: Listing | None = None
    last: Listing = {}
    failures, unfinished = 0, False
    for look in count():
        try:
            before, last = last, _listing(locations)
            due = _differences(baked or {}, last)
            if look % PATIENCE:
                due -= _differences(before, last)
            if baked is None or due or unfinished:
                # A folder that can't be listed, or can be again, is for a full scan to make out.
                named = baked is not None and all(is_known(name) for _, name in due)
                options["changed"] = sorted({name for _, name in due}) if named else None
                report = bake(locations, store, config, **options)
                baked = last if baked is None else _updated(baked, last, due)
                options = {name: value for name, value in options.items() if name not in _ONCE}
                unfinished = bool(report.passages.unbaked and report.passages.trained)
                yield report
            failures = 0
        except LorakilnError as error:
            if baked is None and not isinstance(error, UnavailableError):
                raise
            log.error("%s; trying again", error)
            failures += 1
        sleep(max(pause, min(pause * 2 ** min(failures, 20), LONGEST_PAUSE)))


def _listing(locations: list[Location]) -> Listing:
    listing = {}
    for location in locations:
        source = Source(location, Reading())
        for entry in source.entries():
            if entry.error or is_known(entry.name):
                listing[source.objects.uri, entry.name] = entry.error or entry.tag
    return listing


def _differences(one: Listing, other: Listing) -> set[tuple[str, str]]:
    return {key for key, _ in one.items() ^ other.items()}


def _updated(baked: Listing, last: Listing, due: set[tuple[str, str]]) -> Listing:
    kept = {key: tag for key, tag in baked.items() if key not in due}
    return kept | {key: last[key] for key in due if key in last}
