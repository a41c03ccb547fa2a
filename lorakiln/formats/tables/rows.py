"""Defines a table's row, and reads its values as text."""

from collections.abc import Collection, Iterable
from typing import Any

from lorakiln.formats import limits
from lorakiln.formats.errors import FormatError

Values = dict[str, Any]  # keyed by `column_name`
Row = tuple[str, Values | ValueError]  # the row's place, and its values or why they are unreadable
NO_ARRAY = "it is not a JSON array of rows"


def column_name(name: str) -> str:
    """Returns the form in which names are compared: without case or surplus spaces."""
    return " ".join(name.lstrip("\ufeff").lower().split())


def check_distinct(names: Iterable[str], wanted: Collection[str]) -> None:
    seen = set()
    for name in map(column_name, names):
        if name in seen and name in wanted:
            raise FormatError(f"two columns are named {name}; rename one")
        seen.add(name)


def values_or_raise(values: Values | ValueError) -> Values:
    if isinstance(values, ValueError):
        raise values
    return values


def first_column(values: Values, names: tuple[str, ...]) -> str | None:
    return next((name for name in names if values.get(name) is not None), None)


def field(values: Values, names: tuple[str, ...], numbers: bool = True) -> str:
    """Returns the text of the first of these columns that the row has."""
    if (name := first_column(values, names)) is None:
        raise FormatError(f"the row has no {names[0]}")
    return as_text(values[name], name, numbers)


def as_text(value: Any, name: str, numbers: bool = True) -> str:
    if isinstance(value, float) and value.is_integer():  # as a data frame saves whole numbers
        value = int(value)
    if type(value) is int and numbers:
        return str(value)
    if not isinstance(value, str):
        raise FormatError(f"{name} must be a string, not {type(value).__name__}")
    if len(value) > limits.ROW:
        raise limits.too_long(name)
    try:
        value.encode()
    except UnicodeEncodeError:
        raise FormatError(f"{name} holds an invalid byte or half of a surrogate pair") from None
    return value
