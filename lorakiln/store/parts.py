"""The three tables of each part of a snapshot: passages, manifest and embeddings."""

from collections.abc import Sequence
from dataclasses import asdict

import numpy as np
import pyarrow as pa

from lorakiln.schemas import tables
from lorakiln.schemas.adapter import Matrix
from lorakiln.schemas.config import Reading
from lorakiln.schemas.keys import digest
from lorakiln.schemas.records import File, ManifestRow, Passage
from lorakiln.schemas.snapshot import Part
from lorakiln.schemas.totals import Sums, sums_of
from lorakiln.store.files import Files


def passages_name(rows: Sequence[ManifestRow]) -> str:
    return f"passages/{digest([(r.document, r.position, r.text_key) for r in rows])}.parquet"


def manifest_name(rows: Sequence[ManifestRow]) -> str:
    return f"manifests/{digest([tables.manifest_columns(row) for row in rows])}.parquet"


def embeddings_name(key: str) -> str:
    return f"embeddings/{key}.parquet"


class Parts:
    def __init__(self, files: Files) -> None:
        self._files = files

    def put_passages(self, name: str, passages: Sequence[Passage]) -> File:
        table = pa.Table.from_pylist(list(map(asdict, passages)), tables.PASSAGES)
        return self._files.put_table(name, table)

    def passages(self, file: File | str) -> list[Passage]:
        return [Passage(**row) for row in self._files.read_table(file).to_pylist()]

    def put_manifest(self, rows: Sequence[ManifestRow]) -> File:
        table = pa.Table.from_pylist(list(map(tables.manifest_columns, rows)), tables.MANIFEST)
        return self._files.put_table(manifest_name(rows), table)

    def manifest(self, file: File) -> list[ManifestRow]:
        return list(map(tables.manifest_row, self._files.read_table(file).to_pylist()))

    def sums(self, part: Part, reading: Reading) -> Sums:
        return part.sums or sums_of(self.manifest(part.manifest), reading)

    def put_embeddings(self, name: str, keys: Sequence[str], vectors: Sequence[Matrix]) -> File:
        table = pa.table({"key": keys, "vector": vectors}, tables.EMBEDDINGS)
        return self._files.put_table(name, table)

    def embeddings(self, file: File) -> tuple[list[str], Matrix]:
        table = self._files.read_table(file)
        values = table["vector"].combine_chunks().flatten().to_numpy()
        vectors_nd = values.reshape(len(table), -1) if len(table) else np.empty((0, 0), np.float32)
        return table["key"].to_pylist(), vectors_nd
