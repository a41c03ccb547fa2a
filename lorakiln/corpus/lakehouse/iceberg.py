"""Reads an Iceberg table through pyiceberg, from its folder or from a catalog."""

import re
from collections import Counter
from collections.abc import Iterator
from functools import cached_property
from typing import Any

from lorakiln.corpus.lakehouse.base import TableVersion, library_errors
from lorakiln.formats.errors import FormatError
from lorakiln.formats.tables.arrow import arrow_rows, wanted_columns
from lorakiln.formats.tables.columns import Columns
from lorakiln.formats.tables.rows import Row
from lorakiln.objects.base import Entry, Objects

CATALOG = "iceberg://"
METADATA = re.compile(
    r"metadata/(?:v?(\d+)(?:-[0-9a-f-]{36})?|[0-9a-f-]{36})(?:\.gz)?\.metadata\.json(?:\.gz)?$"
)


class _Iceberg:
    uri: str

    @property
    def version(self) -> TableVersion:
        metadata = self._table.metadata
        number = str(metadata.current_snapshot_id or 0)
        return TableVersion(number, f"{metadata.table_uuid}/{number}/{metadata.current_schema_id}")

    def rows(self, columns: Columns) -> Iterator[Row]:
        with library_errors(self.uri, "iceberg"):
            from pyiceberg.io.pyarrow import ArrowScan

            table = self._table
            wanted = wanted_columns([field.name for field in table.schema().fields], columns)
            scan = table.scan(selected_fields=tuple(wanted))
            reader = ArrowScan(table.metadata, table.io, scan.projection(), scan.row_filter)
            # File by file: given them all, it would read all into memory.
            batches = (b for task in scan.plan_files() for b in reader.to_record_batches([task]))
            yield from arrow_rows(self.uri, batches)

    @cached_property
    def _table(self) -> Any:
        with library_errors(self.uri, "iceberg"):
            return self._load()

    def _load(self) -> Any:
        raise NotImplementedError


class CatalogTable(_Iceberg):
    """Reads `iceberg://CATALOG/NAMESPACE.TABLE`, with pyiceberg's own settings for that catalog."""

    def __init__(self, uri: str) -> None:
        self.uri = uri

    def _load(self) -> Any:
        from pyiceberg.catalog import load_catalog

        catalog, _, name = self.uri.removeprefix(CATALOG).partition("/")
        return load_catalog(catalog).load_table(name)


class IcebergTable(_Iceberg):
    """Reads a folder's table as of the latest metadata among the entries."""

    def __init__(self, objects: Objects, folder: str, entries: list[Entry]) -> None:
        self._objects, self._folder, self._entries = objects, folder, entries
        self.uri = f"{objects.uri}/{folder}".rstrip("/")

    def _load(self) -> Any:
        from lorakiln.corpus.lakehouse.iceberg_files import open_table

        for entry in self._entries:
            if entry.error and entry.name.startswith("metadata"):
                raise FormatError(f"its {entry.name} can't be listed: {entry.error}")
        numbers = {e: int(m[1] or 0) for e in self._entries if (m := METADATA.fullmatch(e.name))}
        # A table that was dropped leaves its files, and one made in its place counts from 0 again.
        counts, newest = Counter(numbers.values()), max(numbers, key=lambda entry: entry.modified)
        highest = max(counts)
        tables = [
            (number, open_table(self._objects, self._folder, entry.name))
            for entry, number in numbers.items()
            if number == highest or counts[number] > 1 or entry is newest
        ]
        latest = max((table.metadata for _, table in tables), key=lambda m: m.last_updated_ms)
        own = [(n, table) for n, table in tables if table.metadata.table_uuid == latest.table_uuid]
        last = max(number for number, _ in own)
        table, *rivals = (table for number, table in own if number == last)
        if rivals:
            raise FormatError(
                f"two writers made version {last}, and only its catalog knows which one counts; "
                f"give {CATALOG}CATALOG/NAMESPACE.TABLE, or the right metadata file"
            )
        return table
