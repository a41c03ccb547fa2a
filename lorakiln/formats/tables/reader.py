"""Reads the rows of a table in any format, for documents and questions alike."""

import io
from collections.abc import Iterator
from typing import BinaryIO

import pyarrow.parquet as pq

from lorakiln.formats import limits, suffix_of
from lorakiln.formats.tables.arrow import arrow_rows, wanted_columns
from lorakiln.formats.tables.columns import Columns
from lorakiln.formats.tables.delimited import Delimited
from lorakiln.formats.tables.json_rows import json_rows
from lorakiln.formats.tables.rows import Row
from lorakiln.formats.text import decode, lines
from lorakiln.formats.unpacking import BLOCK, blocks, is_gzipped, whole


def table_rows(
    uri: str, stream: BinaryIO, columns: Columns, encoding: str | None = None
) -> Iterator[Row]:
    """Streams the rows. A file with an unknown suffix is read as JSON Lines."""
    suffix = suffix_of(uri)
    if suffix == ".parquet":
        if is_gzipped(stream, uri):  # Parquet is read from its end
            stream = io.BytesIO(whole(stream, uri))
        return _parquet_rows(uri, stream, columns)
    if delimited := open_delimited(uri, stream, columns, encoding):
        return delimited.rows()
    return json_rows(uri, lambda: _text(uri, stream, encoding), columns, any_json=suffix == ".json")


def open_delimited(
    uri: str, stream: BinaryIO, columns: Columns, encoding: str | None
) -> Delimited | None:
    """Starts to read a CSV or TSV file. Returns None for another format."""
    if suffix_of(uri) not in (".csv", ".tsv"):
        return None
    return Delimited(uri, lines(_text(uri, stream, encoding)), columns)


def _text(uri: str, stream: BinaryIO, encoding: str | None) -> Iterator[str]:
    return decode(blocks(stream, uri, limits.TABLE), uri, encoding)


def open_parquet(stream: BinaryIO) -> pq.ParquetFile:
    """Opens the file to be read page by page, however large its row groups are."""
    limits.check_size(stream.seek(0, io.SEEK_END), limits.TABLE)
    return pq.ParquetFile(stream, buffer_size=BLOCK, pre_buffer=False)


def _parquet_rows(uri: str, stream: BinaryIO, columns: Columns) -> Iterator[Row]:
    table = open_parquet(stream)
    wanted = wanted_columns(table.schema_arrow.names, columns)
    for group in map(table.metadata.row_group, range(table.num_row_groups)):
        if group.total_byte_size > 4 * limits.ROW * max(1, group.num_rows):  # 4 bytes a character
            raise limits.too_long("a row")
    yield from arrow_rows(uri, table.iter_batches(1024, columns=wanted))
