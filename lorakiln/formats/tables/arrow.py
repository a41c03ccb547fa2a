"""Reads rows from Arrow's batches, as Parquet files and Delta and Iceberg tables give them."""

from collections.abc import Iterable, Iterator
from typing import Any

from lorakiln.formats.tables.columns import Columns, check_header
from lorakiln.formats.tables.rows import Row, check_distinct, column_name


def wanted_columns(names: list[str], columns: Columns) -> list[str]:
    """Returns the columns to read, of a table that has all that are needed."""
    check_header([column_name(name) for name in names], columns)
    check_distinct(names, columns.wanted)
    return [name for name in names if column_name(name) in columns.wanted]


def arrow_rows(uri: str, batches: Iterable[Any], first: int = 1) -> Iterator[Row]:
    rows = (row for batch in batches for row in batch.to_pylist())
    for number, row in enumerate(rows, start=first):
        yield f"{uri}, row {number}", {column_name(name): value for name, value in row.items()}
