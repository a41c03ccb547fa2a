"""Stores a snapshot's corrections as one table. Their adapters are stored like any other."""

from collections.abc import Sequence
from dataclasses import asdict

import pyarrow as pa

from lorakiln.schemas.keys import digest
from lorakiln.schemas.records import File, StoredCorrection
from lorakiln.schemas.tables import CORRECTIONS
from lorakiln.store.files import Files


class Corrections:
    def __init__(self, files: Files) -> None:
        self._files = files

    def put(self, corrections: Sequence[StoredCorrection]) -> File | None:
        """Writes the table, unless it would be empty."""
        if not (rows := list(map(asdict, corrections))):
            return None
        table = pa.Table.from_pylist(rows, CORRECTIONS)
        return self._files.put_table(f"corrections/{digest(rows)}.parquet", table)

    def read(self, file: File | str | None) -> list[StoredCorrection]:
        rows = self._files.read_table(file).to_pylist() if file else []
        return [
            StoredCorrection(**row | {"adapter": row["adapter"] and File(**row["adapter"])})
            for row in rows
        ]
