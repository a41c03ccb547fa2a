"""Reads a file of training pairs for passages, in the form that `lorakiln pairs` prints."""

import re
from dataclasses import dataclass, field

from lorakiln.corpus.pairs import parse_pair
from lorakiln.corpus.questions import parse_rows
from lorakiln.formats.errors import FormatError
from lorakiln.formats.tables.columns import AugmentationColumns, row_id
from lorakiln.formats.tables.rows import Values
from lorakiln.schemas.records import Pair


@dataclass(frozen=True)
class Address:
    """Holds what a row says of its passage."""

    document: str
    position: int | None
    text_key: str | None


@dataclass
class RowGroup:
    """Holds the rows that have one address."""

    address: Address
    place: str
    """Names the file, and the line of the first row."""
    pairs: set[Pair] = field(default_factory=set)


def read_augmentations(name: str, encoding: str | None = None) -> list[RowGroup]:
    """Returns every row's pair, grouped by address, or raises for the first bad row."""
    groups: dict[Address, RowGroup] = {}

    def add(values: Values, place: str) -> None:
        pair, address = parse_pair(values, place), _address(values)
        group = groups.setdefault(address, RowGroup(address, place))
        group.pairs.add(Pair(pair.question, pair.answer))

    parse_rows(name, "pairs", AugmentationColumns(), add, encoding)
    return list(groups.values())


def _address(values: Values) -> Address:
    position, text_key = (
        "" if values.get(name) is None else str(values[name]).strip()
        for name in ("position", "text_key")
    )
    if not re.fullmatch(r"(?:[0-9]{1,9}(?:\.0)?)?", position):  # a data frame may save 1 as 1.0
        raise FormatError(f"the position must be a whole number from 0, not {position[:40]!r}")
    if not re.fullmatch(r"(?:[0-9a-f]{32})?", text_key):
        raise FormatError("the text_key must be as `lorakiln pairs` prints it, or be left out")
    number = int(float(position)) if position else None
    return Address(row_id(values, ("document",)), number, text_key or None)
