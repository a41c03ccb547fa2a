"""Reads and writes the tables of a snapshot's parts: passages, manifest, embeddings, keywords."""

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import pairwise
from operator import attrgetter

import pyarrow as pa

from lorakiln.schemas import tables
from lorakiln.schemas.adapter import Matrix
from lorakiln.schemas.keys import digest
from lorakiln.schemas.records import File, ManifestRow, Passage
from lorakiln.schemas.snapshot import Part, part_number
from lorakiln.store import migrations
from lorakiln.store.files import Files
from lorakiln.text.sentences import words


def passages_name(rows: Iterable[ManifestRow | Passage]) -> str:
    keys = [(r.document, r.position, r.key if isinstance(r, Passage) else r.text_key) for r in rows]
    return f"passages/{digest(keys)}.parquet"


def keywords_name(passages: str) -> str:
    return f"keywords/{passages.removeprefix('passages/')}"


def manifest_name(rows: Sequence[ManifestRow]) -> str:
    return f"manifests/{digest([tables.manifest_columns(row) for row in rows])}.parquet"


def embeddings_name(key: str) -> str:
    return f"embeddings/{key}.parquet"


class Parts:
    def __init__(self, files: Files) -> None:
        self._files = files

    def put_passages(self, name: str, passages: Sequence[Passage]) -> File:
        columns = {field: list(map(attrgetter(field), passages)) for field in tables.PASSAGES.names}
        return self._files.put_table(name, pa.table(columns, tables.PASSAGES))

    def passages(self, file: File | str) -> list[Passage]:
        rows = self._files.read_table(file).to_pylist()
        return [Passage(**migrations.passage(row)) for row in rows]

    def put_keywords(self, name: str, passages: Sequence[Passage]) -> File:
        return self._files.put_table(name, _word_counts(passages))

    def keywords(self, part: Part) -> pa.Table:
        if migrations.lacks_word_counts(part):
            return _word_counts(self.passages(part.passages))
        return self._files.read_table(part.keywords).cast(tables.KEYWORDS)

    def put_manifest(self, rows: Sequence[ManifestRow], name: str = "") -> File:
        """Writes the rows. A caller that has their `manifest_name` may give it."""
        table = pa.Table.from_pylist(list(map(tables.manifest_columns, rows)), tables.MANIFEST)
        return self._files.put_table(name or manifest_name(rows), table)

    def manifest(self, file: File) -> list[ManifestRow]:
        table = migrations.manifest(self._files.read_table(file))
        return list(map(tables.manifest_row, table.to_pylist()))

    def facets(self, manifest: File) -> pa.Table:
        """Returns the manifest's columns that questions are filtered by, or find a passage by."""
        return self._columns(manifest, "vector_id", "document", "origin", "metadata")

    def learned(self, manifest: File) -> pa.Table:
        """Returns the manifest's columns that say which adapter has learned which text."""
        names = "vector_id", "position", "text_key", "adapter_uri", "imported"
        return self._columns(manifest, *names)

    def _columns(self, manifest: File, *names: str) -> pa.Table:
        table = migrations.manifest(self._files.read_table(manifest))
        return table.select(names).cast(pa.schema(map(tables.MANIFEST.field, names)))

    def versions(self, parts: Sequence[Part], documents: Iterable[str | None]) -> dict[str, str]:
        """Returns the hashes of those documents that the parts have. It reads no other part."""
        wanted = set(filter(None, documents))
        numbers = {part_number(document, len(parts)) for document in wanted}
        rows = (row for number in numbers for row in self.manifest(parts[number].manifest))
        return {row.document: row.document_hash for row in rows if row.document in wanted}

    def put_embeddings(self, name: str, keys: Sequence[str], vectors: Sequence[Matrix]) -> File:
        """Stores a matrix for each passage, whose rows are its vectors."""
        table = pa.table({"key": keys, "vectors": list(map(list, vectors))}, tables.EMBEDDINGS)
        return self._files.put_table(name, table)

    def embeddings(self, file: File) -> tuple[list[str], list[Matrix]]:
        if not (table := migrations.embeddings(self._files.read_table(file))):
            return [], []
        lists = table["vectors"].combine_chunks()
        vectors_md = lists.flatten().flatten().to_numpy().reshape(len(lists.flatten()), -1)
        bounds = pairwise(lists.offsets.to_pylist())
        return table["key"].to_pylist(), [vectors_md[start:end] for start, end in bounds]


def _word_counts(passages: Sequence[Passage]) -> pa.Table:
    counts = [Counter(words(passage.titled)) for passage in passages]
    columns = {"words": list(map(list, counts)), "counts": [[*each.values()] for each in counts]}
    return pa.table(columns, tables.KEYWORDS)
