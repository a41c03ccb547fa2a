"""Parses durations as people write them."""

from datetime import timedelta

from lorakiln.schemas.errors import ConfigError

Duration = str | float | timedelta
"""A duration looks like `90s`, `30m`, `1h30m` or `7d`. A bare number is in seconds."""


def to_seconds(duration: Duration) -> float:
    from pytimeparse2 import parse  # `submit` and the GPU check can start without it

    seconds = duration.total_seconds() if isinstance(duration, timedelta) else parse(duration)
    if seconds is None or seconds < 0:
        raise ValueError(f"expected a duration such as 90s, 30m, 1h30m or 7d, not {duration!r}")
    return seconds


def argument_seconds(name: str, duration: Duration) -> float:
    """Returns an argument's duration in seconds, or raises a ConfigError that names it."""
    try:
        return to_seconds(duration)
    except ValueError as error:
        raise ConfigError(f"{name}: {error}") from None
