"""Extracts the metadata that questions can filter by. No model ever sees it."""

import json
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import islice
from typing import Any

from lorakiln.schemas.records import Metadata, metadata_name, metadata_value

MAX_LENGTH = 256  # characters in a name or a value
MAX_VALUES = 1000  # for one document


def metadata_of(fields: Mapping[Any, Any]) -> Metadata:
    """Keeps short plain values, and lists of them."""
    return tuple(sorted(set(islice(_pairs(fields), MAX_VALUES))))


def fields_in(cell: Any) -> dict[Any, Any]:
    """Returns the fields of an object, a Parquet map, or a CSV cell that holds JSON."""
    with suppress(ValueError, TypeError, RecursionError):
        cell = json.loads(cell) if isinstance(cell, str) else cell
        if isinstance(cell, dict) or all(isinstance(item, tuple) for item in cell):
            return dict(cell)
    return {}


def _pairs(fields: Mapping[Any, Any]) -> Iterator[tuple[str, str]]:
    for name, values in fields.items():
        for value in values[:MAX_VALUES] if isinstance(values, list) else [values]:
            if value is not None and not isinstance(value, list | tuple | dict | bytes):
                pair = metadata_name(str(name)), metadata_value(value)
                if all(0 < len(text) <= MAX_LENGTH and text.isprintable() for text in pair):
                    yield pair
