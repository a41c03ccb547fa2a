"""Defines the Arrow schema of every Parquet file, and how records map to rows."""

from dataclasses import fields
from typing import Any

import pyarrow as pa

from lorakiln.schemas.records import File, Fit, ManifestRow, StoredAdapter

PASSAGES = pa.schema(
    {"document": pa.string(), "position": pa.int32()}
    | dict.fromkeys(("title", "text", "kind"), pa.string())
)

MANIFEST = pa.schema(
    {
        "document": pa.string(),
        "document_hash": pa.string(),
        "origin": pa.string(),
        "position": pa.int32(),
        "vector_id": pa.int64(),
        "text_key": pa.string(),
        "augmentation_key": pa.string(),
        "adapter_key": pa.string(),
        "state": pa.string(),
        "error": pa.string(),
        "adapter_uri": pa.string(),
        "adapter_checksum": pa.string(),
        "adapter_size": pa.int64(),
        "pairs": pa.int32(),
        "recall": pa.float64(),
        "loss": pa.float64(),
        "steps": pa.int32(),
        "tokens": pa.int64(),
        "probes": pa.int32(),
        "probe_recall": pa.float64(),
        "metadata": pa.list_(pa.struct({"name": pa.string(), "value": pa.string()})),
        "imported": pa.bool_(),
    }
)

KEYWORDS = pa.schema({"words": pa.list_(pa.string()), "counts": pa.list_(pa.int32())})

_PAIRS = pa.list_(pa.struct({"question": pa.string(), "answer": pa.string()}))

AUGMENTATION = pa.schema(
    {
        "title": pa.string(),
        "text": pa.string(),
        "rewrites": pa.list_(pa.string()),
        "pairs": _PAIRS,
        "probes": _PAIRS,
        "kind": pa.string(),
    }
)

EMBEDDINGS = pa.schema({"key": pa.string(), "vectors": pa.list_(pa.list_(pa.float32()))})

EXAMPLES = pa.schema(
    {"question": pa.string(), "answer": pa.string(), "texts": pa.list_(pa.string())}
)

CORRECTIONS = pa.schema(
    dict.fromkeys(("id", "question", "answer", "document", "document_hash"), pa.string())
    | {
        "created": pa.string(),
        "adapter": pa.struct({"uri": pa.string(), "checksum": pa.string(), "size": pa.int64()}),
        "base": pa.string(),
    }
)

MATRICES = pa.schema(
    {
        "document": pa.string(),
        "position": pa.int32(),
        "adapter_key": pa.string(),
        "module": pa.string(),
        "rank": pa.int32(),
        "alpha": pa.float64(),
        "in_features": pa.int32(),
        "out_features": pa.int32(),
        "lora_A": pa.list_(pa.float32()),  # [rank, in_features], row by row
        "lora_B": pa.list_(pa.float32()),  # [out_features, rank], row by row
    }
)


_OPTIONAL = ("adapter", "metadata", "imported")
"""These are left out where a row has none, so that its manifest keeps the name that it had."""
_OWN = [field.name for field in fields(ManifestRow) if field.name not in _OPTIONAL]
_FILE = [field.name for field in fields(File)]
_FIT = [field.name for field in fields(Fit)]


def manifest_columns(row: ManifestRow) -> dict[str, Any]:
    columns = {name: getattr(row, name) for name in _OWN}
    if row.metadata:
        columns["metadata"] = [{"name": name, "value": value} for name, value in row.metadata]
    if row.imported:
        columns["imported"] = True
    if row.adapter:
        columns |= {f"adapter_{name}": getattr(row.adapter.file, name) for name in _FILE}
        columns |= {name: getattr(row.adapter.fit, name) for name in _FIT}
    return columns


def manifest_row(columns: dict[str, Any]) -> ManifestRow:
    file = File(*(columns.pop(f"adapter_{name}") for name in _FILE))
    fit = Fit(**{name: columns.pop(name) for name in _FIT})
    metadata = tuple((each["name"], each["value"]) for each in columns.pop("metadata") or ())
    adapter = StoredAdapter(file, fit) if file.uri else None
    imported = bool(columns.pop("imported"))
    return ManifestRow(**columns, adapter=adapter, metadata=metadata, imported=imported)
