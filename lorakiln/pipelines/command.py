"""A bake's arguments as a shell command for another machine, which has none of our files."""

import json
import logging
import os
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from lorakiln.objects.locate import Location, require_plain
from lorakiln.pipelines.order import changed_names, listed
from lorakiln.schemas.durations import Duration, argument_seconds
from lorakiln.schemas.settings import Layers, merged, resolve

log = logging.getLogger(__name__)

_LONGEST_LIST = 100_000
"""Bytes. Linux allows 128 KiB for one argument, which the whole command is."""


def bake_command(
    sources: Location | Sequence[Location],
    store: Location,
    config: Layers,
    *,
    preset: str | None = None,
    changed: Location | Sequence[str] | None = None,
    dry_run: bool = False,
    max_passages: int | None = None,
    deadline: Duration | None = None,
    allow_mass_delete: bool = False,
    allow_retrain: bool = False,
    retry_failed: bool = False,
    gate: float | None = None,
    log_format: str | None = None,
) -> str:
    resolve(preset, None, config)  # a mistake, or a key in a URL, mustn't reach the cluster
    feed, changes = _changes(changed)
    options = {
        "store": _absolute(store),
        "preset": preset,
        "changed": changes,
        "max-passages": max_passages,
        "deadline": None if deadline is None else f"{argument_seconds('deadline', deadline):.3f}",
        "gate": gate,
        "log-format": log_format,
    }
    flags = {
        "dry-run": dry_run,
        "allow-mass-delete": allow_mass_delete,
        "allow-retrain": allow_retrain,
        "retry-failed": retry_failed,
        "json": True,
    }
    words = ["python", "-m", "lorakiln", "bake", *map(_absolute, listed(sources))]
    words += [f"--{name}={value}" for name, value in options.items() if value is not None]
    words += [f"--{name}" for name, given in flags.items() if given]
    words += [f"--set={key}={_text(value)}" for key, value in merged(config).items()]
    return feed + shlex.join(words)


def _changes(changed: Location | Sequence[str] | None) -> tuple[str, str | None]:
    """What to pipe into the command, and its --changed."""
    if isinstance(changed, str) and changed.startswith("s3://"):
        return "", _absolute(changed)
    if (names := changed_names(changed)) is None:
        return "", None
    feed = f"printf %s {shlex.quote(json.dumps(sorted(set(names))))} | "
    if len(feed) > _LONGEST_LIST:
        log.warning("reading all documents: a list of changes this long must lie in S3")
        return "", None
    return feed, "-"


def _absolute(location: Location) -> str:
    uri = require_plain(os.fspath(location))
    return uri if "://" in uri else str(Path(uri).expanduser().absolute())


def _text(value: Any) -> str:
    if isinstance(value, list | tuple):
        return json.dumps(value)
    return "" if value is None else str(value)
