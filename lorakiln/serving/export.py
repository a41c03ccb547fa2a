"""Takes adapters out of a store: as a folder for PEFT, or as one table of matrices."""

import json
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import safetensors.numpy

from lorakiln.models.composition import compose
from lorakiln.objects.locate import reason
from lorakiln.schemas.errors import ConfigError, InputError
from lorakiln.schemas.snapshot import Snapshot
from lorakiln.schemas.tables import MATRICES
from lorakiln.serving.catalog import Catalog
from lorakiln.serving.reader import find_base
from lorakiln.store.store import Store

TABLE_NAME = "adapters.parquet"


def export_document(store: Store, snapshot: Snapshot, document: str, out: Path) -> int:
    """The mean of the document's adapters, plus any warm-up. Returns how many there were."""
    rows = Catalog(store, snapshot).document(document)
    files = [row.adapter.file for row in rows if row.adapter]
    if len(files) < len(rows):
        raise InputError(f"{document!r} has passages without an adapter yet; bake again first")
    folder, base = find_base(snapshot).folder, snapshot.recipe.base
    adapters = [store.adapters.read(file) for file in files]
    warmup = [store.adapters.read(snapshot.warmup.file)] if snapshot.warmup else []
    adapter = compose(adapters + warmup, [1 / len(adapters)] * len(adapters) + [1] * len(warmup))

    from lorakiln.models.chat import Chat  # the table needs no torch
    from lorakiln.models.loading import load_tokenizer

    with _staged(out) as staging:
        config = json.dumps(adapter.peft_config(base.model, base.revision), indent=2)
        (staging / "adapter_config.json").write_text(config)
        weights = safetensors.numpy.save(adapter.peft_tensors(), {"format": "pt"})
        (staging / "adapter_model.safetensors").write_bytes(weights)
        Chat(load_tokenizer(folder)).tokenizer.save_pretrained(staging)
    return len(adapters)


def export_table(store: Store, snapshot: Snapshot, out: Path) -> int:
    """Writes a row for each baked passage and module. Returns the number of passages."""
    count = 0
    with _staged(out) as staging, pq.ParquetWriter(staging / TABLE_NAME, MATRICES) as writer:
        for row in Catalog(store, snapshot).rows():
            if row.adapter is None:
                continue
            adapter = store.adapters.read(row.adapter.file)
            matrices = [
                {
                    "document": row.document,
                    "position": row.position,
                    "adapter_key": row.adapter_key,
                    "module": module,
                    "rank": adapter.rank,
                    "alpha": adapter.alpha,
                    "in_features": a_ri.shape[1],
                    "out_features": b_or.shape[0],
                    "lora_A": a_ri.astype(np.float32).ravel(),
                    "lora_B": b_or.astype(np.float32).ravel(),
                }
                for module, (a_ri, b_or) in adapter.factors.items()
            ]
            writer.write_table(pa.Table.from_pylist(matrices, MATRICES))
            count += 1
    return count


@contextmanager
def _staged(out: Path) -> Iterator[Path]:
    """Files reach `out` only once all of them are whole."""
    if (out / "config.json").exists():
        raise ConfigError(f"{out} holds a model, whose tokenizer would be overwritten; use another")
    try:
        out.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".export-", dir=out) as staging:
            yield Path(staging)
            for path in Path(staging).iterdir():
                path.replace(out / path.name)
    except OSError as error:
        raise ConfigError(f"can't write to {out}: {reason(error)}") from error
