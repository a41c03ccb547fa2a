"""Cuts a JSON Lines or Parquet file into slices, whose rows are those that reading it all gives."""

import math
import zlib
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, BinaryIO, NamedTuple

from lorakiln.formats import limits, suffix_of
from lorakiln.formats.errors import FormatError
from lorakiln.formats.tables.arrow import arrow_rows, wanted_columns
from lorakiln.formats.tables.columns import Columns
from lorakiln.formats.tables.json_rows import json_lines
from lorakiln.formats.tables.reader import open_parquet
from lorakiln.formats.tables.rows import Row
from lorakiln.formats.unpacking import is_gzipped

_MOST_ROWS = 8192
"""Bounds a slice of Parquet, which doesn't say how large its dictionaries make the rows."""
_SLICES_PER_GROUP = 32
"""Each slice decodes its row group up to its own rows, so a large group gets large slices."""


class Slice(NamedTuple):
    first: int
    """Numbers its first line or row, from 1."""
    length: int
    """Counts its bytes, or in Parquet its rows."""
    offset: int = 0
    crc: int | None = None
    """Is the checksum of its lines."""


def slices(uri: str, stream: BinaryIO, size: int, encoding: str | None) -> list[Slice]:
    """Returns slices of about so many bytes, or none if the file must be read from its start."""
    if is_gzipped(stream, uri):
        return []
    if suffix_of(uri) == ".parquet":
        return _parquet_slices(open_parquet(stream).metadata, size)
    with suppress(UnicodeDecodeError, FormatError):
        if suffix_of(uri) in (".jsonl", ".ndjson") and not encoding:
            return list(_line_slices(stream, size))
    return []


def slice_rows(uri: str, stream: BinaryIO, columns: Columns, part: Slice) -> Iterator[Row]:
    if part.crc is None:
        return arrow_rows(uri, _batches(open_parquet(stream), columns, part), part.first)
    if (data := intact_lines(stream, part)) is None:
        raise FormatError("it has changed since it was sliced")
    text = data.decode().replace("\r\n", "\n").replace("\r", "\n")
    return json_lines(uri, iter([text]), columns.wanted, part.first)


def intact_lines(stream: BinaryIO, part: Slice) -> bytes | None:
    """Returns a slice's lines, if they are as they were."""
    stream.seek(part.offset)
    data = stream.read(part.length)
    return data if zlib.crc32(data) == part.crc else None


def _line_slices(stream: BinaryIO, size: int) -> Iterator[Slice]:
    """Raises unless the file is rows of UTF-8, in lines of a size that can be read."""
    first, offset, rest = 1, 0, b""
    while (block := stream.read(size)) or rest:
        data = rest + block
        end = data.rfind(b"\n") + 1 if block else len(data)
        lines, rest = data[:end], data[end:]
        text = lines.decode()
        is_other = not offset and text.lstrip("\ufeff \t\r\n")[:1] != "{"
        if len(data) > limits.ROW or "\0" in text or (lines and is_other):
            raise FormatError("it can't be sliced")
        if lines:
            yield Slice(first, end, offset, zlib.crc32(lines))
        first += lines.count(b"\n") + lines.count(b"\r") - lines.count(b"\r\n")
        offset += end


def _parquet_slices(metadata: Any, size: int) -> list[Slice]:
    found, first = list[Slice](), 1
    for group in map(metadata.row_group, range(metadata.num_row_groups)):
        fitting = min(_MOST_ROWS, size * group.num_rows // max(1, group.total_byte_size))
        if found and found[-1].length + group.num_rows <= fitting:
            found[-1] = Slice(found[-1].first, found[-1].length + group.num_rows)
        else:
            step = max(1, fitting, math.ceil(group.num_rows / _SLICES_PER_GROUP))
            starts = range(0, group.num_rows, step)
            found += (Slice(first + start, min(step, group.num_rows - start)) for start in starts)
        first += group.num_rows
    return found


def _batches(table: Any, columns: Columns, part: Slice) -> Iterator[Any]:
    group, skip, left = 0, part.first - 1, part.length
    while skip >= (rows := table.metadata.row_group(group).num_rows):
        group, skip = group + 1, skip - rows
    wanted = wanted_columns(table.schema_arrow.names, columns)
    for batch in table.iter_batches(1024, range(group, table.num_row_groups), wanted):
        yield (own := batch[skip : skip + left])
        skip, left = max(0, skip - len(batch)), left - len(own)
        if not left:
            return
