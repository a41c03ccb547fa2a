"""Writes a spreadsheet's serial number as the date or time that its format code shows."""

import re
from datetime import datetime, timedelta

_FIELD = re.compile(r"y+|m+|d+|h+|s+|\[(?:h+|m+|s+)\]", re.IGNORECASE)
_SECONDS = {"h": 3600, "m": 60, "s": 1}
_LAST_DAY = 2_957_000
# Spelled out, since `strftime` would follow the machine's locale.
_MONTHS = (
    *("January", "February", "March", "April", "May", "June", "July"),
    *("August", "September", "October", "November", "December"),
)
_DAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")


def is_date(tokens: list[str]) -> bool:
    return any(map(_FIELD.fullmatch, tokens)) and "#" not in tokens


def shown_date(serial: float, tokens: list[str], date1904: bool) -> list[str] | None:
    """Returns the tokens with the fields filled in, or None for a number that is no date."""
    codes = [token.lower() for token in tokens]
    fields = [n for n, code in enumerate(codes) if _FIELD.fullmatch(code)]
    kinds = "".join(codes[n].strip("[")[0] for n in fields)
    if abs(serial) > _LAST_DAY or (serial < 0 and not codes[fields[0]].startswith("[")):
        return None
    zeros = [n for n, code in enumerate(codes) if code == "0" and "s" in kinds][:3]
    seconds, fraction = divmod(round(abs(serial) * 86400 * 10 ** len(zeros)), 10 ** len(zeros))
    # Excel counts a 29 February 1900, which never was.
    epoch = datetime(1904, 1, 1) if date1904 else datetime(1899, 12, 31 if serial < 60 else 30)
    moment = epoch + timedelta(seconds=seconds)
    halves = [n for n, code in enumerate(codes) if code in ("am/pm", "a/p")]
    hour = (moment.hour - 1) % 12 + 1 if halves else moment.hour
    parts = list(tokens)
    for place, n in enumerate(fields):
        is_minutes = kinds[:place].endswith("h") or kinds[place + 1 :].startswith("s")
        if codes[n].startswith("["):
            parts[n] = f"{'-' if serial < 0 else ''}{seconds // _SECONDS[kinds[place]]}"
        else:
            parts[n] = _field(codes[n], moment, hour, is_minutes)
    for n in halves:
        parts[n] = tokens[n].split("/")[moment.hour // 12]
    for n, digit in zip(zeros, str(fraction).zfill(len(zeros)), strict=False):
        parts[n] = digit
    return parts


def _field(code: str, moment: datetime, hour: int, is_minutes: bool) -> str:
    kind, width = code[0], len(code)
    if kind == "y":
        return str(moment.year)[0 if width > 2 else 2 :]
    if kind in "md" and width > 2:
        name = _MONTHS[moment.month - 1] if kind == "m" else _DAYS[moment.weekday()]
        return name[:3] if width == 3 else name
    month_or_minute = moment.minute if is_minutes else moment.month
    number = {"m": month_or_minute, "d": moment.day, "h": hour, "s": moment.second}[kind]
    return str(number).zfill(min(width, 2))
