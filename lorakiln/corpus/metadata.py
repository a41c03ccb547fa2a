"""What a document says about itself, for questions to filter by. No model ever sees it."""

import json
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import islice
from typing import Any

from lorakiln.schemas.records import Metadata, metadata_name, metadata_value

LONGEST = 256
"""Of a name or a value, in characters."""
MOST = 1000
"""Values for one document."""


def metadata_of(fields: Mapping[Any, Any]) -> Metadata:
    """Keeps short plain values, and lists of them."""
    return tuple(sorted(set(islice(_pairs(fields), MOST))))


def fields_in(cell: Any) -> dict[Any, Any]:
    """Those of an object, of a Parquet map, or of an object that a CSV cell holds as JSON."""
    with suppress(ValueError, TypeError, RecursionError):
        cell = json.loads(cell) if isinstance(cell, str) else cell
        if isinstance(cell, dict) or all(isinstance(item, tuple) for item in cell):
            return dict(cell)
    return {}


def _pairs(fields: Mapping[Any, Any]) -> Iterator[tuple[str, str]]:
    for name, values in fields.items():
        for value in values[:MOST] if isinstance(values, list) else [values]:
            if value is not None and not isinstance(value, list | tuple | dict | bytes):
                pair = metadata_name(str(name)), metadata_value(value)
                if all(0 < len(text) <= LONGEST and text.isprintable() for text in pair):
                    yield pair
