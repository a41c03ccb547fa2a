"""Reads format 1 as format 2. No other code knows of an older layout.

It happens in memory, at each read, so an old store opens without write access. Only a record says
which format it has. Any other file is known by what it lacks, since it is named by its content and
a snapshot of format 2 goes on using it.
"""

from functools import lru_cache
from typing import Any

import pyarrow as pa

from lorakiln.schemas.config import Reading
from lorakiln.schemas.errors import DamagedError
from lorakiln.schemas.keys import PAIR_MARK
from lorakiln.schemas.records import File
from lorakiln.schemas.snapshot import FORMAT_VERSION, Part, Sums, sums_of
from lorakiln.schemas.tables import MANIFEST, manifest_row
from lorakiln.store.files import Files
from lorakiln.store.parallel import in_parallel

Json = dict[str, Any]


def record(stored: Json, files: Files) -> Json:
    """Returns a snapshot's record, in which each part has its sums and a table for keywords."""
    if stored["format_version"] == FORMAT_VERSION:
        return stored
    reading = Reading(**stored["recipe"].get("source", {}))

    def part(old: Json) -> Json:
        try:
            sums = old.get("sums") or _sums(File(**old["manifest"]), reading, files)
        except DamagedError:  # the record must still open, for `verify` and `rollback`
            sums = Sums(waiting=1)  # so that the next bake opens the part, and meets the damage
        return old | {"sums": sums, "keywords": old.get("keywords") or old["passages"]}

    parts = list(in_parallel(part, map(dict, stored["parts"])))
    return stored | {"format_version": FORMAT_VERSION, "parts": parts}


@lru_cache(4096)  # a store's snapshots share most of their parts
def _sums(file: File, reading: Reading, files: Files) -> Sums:
    rows = manifest(files.read_table(file)).to_pylist()
    return sums_of(list(map(manifest_row, rows)), reading)


def lacks_word_counts(part: Part) -> bool:
    """Says whether the part's passages stand in for its keywords, until a bake counts them."""
    return part.keywords.uri == part.passages.uri


def manifest(table: pa.Table) -> pa.Table:
    """Returns a manifest with every column: no probes, metadata or imports, where it had none."""
    for field in MANIFEST:
        if field.name not in table.column_names:
            value = 0 if field.name == "probes" else None
            table = table.append_column(field, pa.repeat(pa.scalar(value, field.type), len(table)))
    return table


def embeddings(table: pa.Table) -> pa.Table:
    """Returns embeddings with a list of vectors for each passage, where it had a single one."""
    if "vector" not in table.column_names:
        return table
    lists = pa.ListArray.from_arrays(range(len(table) + 1), table["vector"].combine_chunks())
    return pa.table({"key": table["key"], "vectors": lists})


def question_log(table: pa.Table) -> pa.Table:
    """Returns a log's rows with `asked` and `key_name`, which are empty where they had none."""
    for name in ("asked", "key_name"):
        if name not in table.column_names:
            table = table.append_column(name, pa.nulls(len(table), pa.string()))
    return table


def passage(row: Json) -> Json:
    """Returns a passage's row with its `kind`, which was a mark at the start of its title."""
    if "kind" in row or not row["title"].startswith(PAIR_MARK):
        return row
    return row | {"title": row["title"].removeprefix(PAIR_MARK), "kind": "pair"}


def augmentation(row: Json) -> Json:
    """Returns an augmentation's row with its `kind`, and with no probes where it had none."""
    return {"probes": []} | passage(row)


def may_hide_a_failure(table: pa.Table) -> bool:
    """Says whether an augmentation's writer took an endpoint's empty replies for answers."""
    return "kind" not in table.column_names and b"replies" not in (table.schema.metadata or {})


def adapter_header(stored: dict[str, str], matrices: str) -> dict[str, str]:
    """Returns an adapter's header. If it has no checksum, the one of its `matrices` is trusted."""
    return {"matrices": matrices} | stored


def source_map(stored: Json) -> Json:
    """Returns a map of sources that lists the last bake's: all that it names, if it didn't say.

    A store with no map needs none made up. Each document's source is then unknown, and so may be
    one that a bake leaves out: it refuses to remove any, until a full bake has recorded them.
    """
    return {"given": sorted({*stored["documents"], stored["rest"]} - {""})} | stored
