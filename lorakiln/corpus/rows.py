"""A row of a table, and its values as text."""

from collections.abc import Collection, Iterable
from typing import Any

from lorakiln.corpus import limits
from lorakiln.schemas.records import metadata_name

Values = dict[str, Any]
"""By column name, as `column_name` spells it."""
Row = tuple[str, Values | ValueError]
"""Where the row is, and its values or the error that hides them."""


class NoRowsError(ValueError):
    """The file is sound, but is something other than a table of what is being read."""


def column_name(name: str) -> str:
    return metadata_name(name.lstrip("\ufeff"))


def check_distinct(names: Iterable[str], wanted: Collection[str]) -> None:
    seen = set()
    for name in map(column_name, names):
        if name in seen and name in wanted:
            raise ValueError(f"two columns are named {name}; rename one")
        seen.add(name)


def readable(values: Values | ValueError) -> Values:
    if isinstance(values, ValueError):
        raise values
    return values


def field(values: Values, names: tuple[str, ...], numbers: bool = True) -> str:
    """The first of these columns that the row has."""
    name = next((name for name in names if values.get(name) is not None), None)
    if name is None:
        raise ValueError(f"the row has no {names[0]}")
    return as_text(values[name], name, numbers)


def as_text(value: Any, name: str, numbers: bool = True) -> str:
    if isinstance(value, float) and value.is_integer():  # as a data frame saves whole numbers
        value = int(value)
    if type(value) is int and numbers:
        return str(value)
    if not isinstance(value, str):
        raise ValueError(f"{name} must be a string, not {type(value).__name__}")
    if len(value) > limits.ROW:
        raise limits.too_long(name)
    try:
        value.encode()
    except UnicodeEncodeError:
        raise ValueError(f"{name} holds half of a surrogate pair, which is not text") from None
    return value
