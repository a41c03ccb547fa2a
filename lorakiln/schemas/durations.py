"""Parses durations as people write them."""

import math
import re
from datetime import timedelta

from lorakiln.schemas.errors import ConfigError

Duration = str | float | timedelta
"""A duration looks like `90s`, `30m`, `1h30m` or `7d`. A bare number is in seconds."""

_UNITS = {"d": 86400, "h": 3600, "min": 60, "ms": 0.001, "m": 60, "s": 1, "": 1}
_PIECE = re.compile(r"(\d+(?:\.\d+)?) *(d|h|min|ms|m|s|$) *")


def to_seconds(duration: Duration) -> float:
    if isinstance(duration, timedelta):
        duration = duration.total_seconds()
    if isinstance(duration, str):
        text = duration.strip().lower()
        if text and not _PIECE.sub("", text):
            return sum(float(number) * _UNITS[unit] for number, unit in _PIECE.findall(text))
    elif isinstance(duration, int | float) and 0 <= duration < math.inf:
        return duration
    raise ValueError(f"expected a duration such as 90s, 30m, 1h30m or 7d, not {duration!r}")


def argument_seconds(name: str, duration: Duration) -> float:
    try:
        return to_seconds(duration)
    except ValueError as error:
        raise ConfigError(f"{name}: {error}") from None
