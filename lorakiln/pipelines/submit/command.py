"""A bake's arguments as a shell command for another machine, which has none of our files."""

import json
import logging
import shlex
from typing import Any

from lorakiln.objects.locate import absolute
from lorakiln.pipelines.options import FLAGS, BakeOptions, flag_name
from lorakiln.schemas.durations import argument_seconds
from lorakiln.schemas.settings import resolve

log = logging.getLogger(__name__)

_LONGEST_LIST = 100_000
"""In bytes. Linux allows 128 KiB for one argument, which the whole command is."""


def bake_command(options: BakeOptions, log_format: str | None = None) -> str:
    resolve(options.preset, None, options.config)  # a key in a URL mustn't reach the cluster
    feed, changes = _changes(options)
    deadline = options.deadline
    values = {"store": absolute(options.store), "preset": options.preset}
    values |= {name: getattr(options, name) for name in FLAGS}
    values |= {"changed": changes, "pairs": None, "log_format": log_format}
    if options.question_log is not None:
        values["question_log"] = absolute(options.question_log)
    if deadline is not None:
        values["deadline"] = f"{argument_seconds('deadline', deadline):.3f}"
    switches = [name for name, flag in FLAGS.items() if flag.type is bool]
    given = [name for name in switches if values.pop(name)]
    words = ["python", "-m", "lorakiln", "bake", *map(absolute, options.locations)]
    words += [f"{flag_name(name)}={value}" for name, value in values.items() if value is not None]
    words += [*map(flag_name, given), "--json"]
    words += [f"--set={key}={_text(value)}" for key, value in options.settings.items()]
    return feed + shlex.join(words)


def _changes(options: BakeOptions) -> tuple[str, str | None]:
    """Returns what to pipe into the command, and its --changed."""
    changed = options.changed
    if isinstance(changed, str) and changed.startswith("s3://"):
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
