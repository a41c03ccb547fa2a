"""A bake's arguments as a shell command for another machine, which has none of our files."""

import json
import logging
import shlex
from typing import Any

from lorakiln.objects.locate import absolute
from lorakiln.pipelines.options import FLAGS, BakeOptions, flag_name
from lorakiln.schemas.settings import resolve

log = logging.getLogger(__name__)

_LONGEST_LIST = 100_000
"""In bytes. Linux allows 128 KiB for one argument, which the whole command is."""


def bake_command(options: BakeOptions, log_format: str | None = None) -> str:
    """Returns the command. Paths become absolute, and files of settings become --set flags."""
    resolve(options.preset, None, options.config)  # a key in a URL mustn't reach the cluster
    feed, changes = _changes(options)
    values = {name: getattr(options, name) for name in ("preset", *FLAGS)}
    values |= {"changed": changes, "pairs": None, "log_format": log_format, "json": True}
    for name in ("store", "question_log", "augmentations"):
        if (location := getattr(options, name)) is not None:
            values[name] = absolute(location)
    words = ["python", "-m", "lorakiln", "bake", *map(absolute, options.locations)]
    for name, value in values.items():
        if value is not None and value is not False:
            words.append(flag_name(name) if value is True else f"{flag_name(name)}={value}")
    words += [f"--set={key}={_text(value)}" for key, value in options.settings.items()]
    return feed + shlex.join(words)


def _changes(options: BakeOptions) -> tuple[str, str | None]:
    """Returns what to pipe into the command, and its --changed."""
    changed = options.changed
    if isinstance(changed, str) and "://" in changed.removeprefix("file://"):
        return "", absolute(changed)
    if (names := options.changed_ids()) is None:
        return "", None
    feed = f"printf %s {shlex.quote(json.dumps(sorted(set(names))))} | "
    if len(feed) > _LONGEST_LIST:
        log.warning("reading all documents: a list of changes this long must lie in S3")
        return "", None
    return feed, "-"


def _text(value: Any) -> str:
    if isinstance(value, bool | list | tuple):
        return json.dumps(value)
    return "" if value is None else str(value)
