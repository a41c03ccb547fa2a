"""Takes adapters out of a store: as a folder for PEFT or llama.cpp, or as one table of matrices."""

import logging
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from lorakiln.answering.request import AskRequest, Query
from lorakiln.answering.snapshot import SnapshotView
from lorakiln.generation.request import weights_of
from lorakiln.models import hub
from lorakiln.models.gguf import write_gguf
from lorakiln.models.merging import compose, ties
from lorakiln.models.peft_files import WEIGHTS, peft_files
from lorakiln.objects.locate import reason
from lorakiln.schemas.adapter import Adapter
from lorakiln.schemas.errors import ConfigError, InputError, RefusedError
from lorakiln.schemas.keys import checksum, digest
from lorakiln.schemas.tables import MATRICES
from lorakiln.store.parallel import in_parallel

log = logging.getLogger(__name__)

TABLE_NAME = "adapters.parquet"
GGUF_NAME = "adapter.gguf"
_VLLM_RANKS = (8, 16, 32, 64, 128, 256, 320, 512)
_VLLM_DEFAULT_RANK = 16
_HOW_TO_BAKE = {
    "unbaked": "bake again, with no --max-passages or --deadline",
    "fast-changing": "it matches source.never_bake, so bake with other --never-bake patterns",
    "bake-failed": "`status` says what failed, and a bake with --retry-failed tries again",
}


@dataclass(frozen=True)
class Exported:
    snapshot: int
    out: str
    adapters: int
    name: str
    """Made from its content, so a server that caches adapters by name never serves a stale one."""
    rank: int
    max_lora_rank: int | None
    """The least that vLLM allows and that covers `rank`."""
    documents: list[str]


def export_document(view: SnapshotView, document: str, out: Path, gguf: bool = False) -> Exported:
    """Exports the document's adapter. It refuses several, whose mean would know little."""
    rows, recipe = view.catalog.document(document), view.snapshot.recipe
    if lacking := [row for row in rows if not row.adapter]:
        advice = _HOW_TO_BAKE[view.catalog.hit(lacking[0].vector_id).why_unbaked]
        raise InputError(
            f"{len(lacking)} of the {len(rows)} passages of {document!r} have no adapter; {advice}"
        )
    file, *others = {row.adapter.file for row in rows if row.adapter}
    if others:
        settings = "--set train.scope=document"
        if len(rows) > recipe.train.document_passages:
            settings += f" --set train.document_passages={len(rows)}"
        raise RefusedError(
            f"{document!r} has {len(others) + 1} adapters, and merging them would lose most of "
            f"their facts; bake with {settings} --allow-retrain to get one that knows them, or "
            "export by --question, or all of them with --format parquet"
        )
    if recipe.train.scope == "corpus":
        log.warning("in the scope corpus, this adapter has learned all the other documents too")
    return _export(view, [(view.store.adapters.read(file), 1)], 1, [document], out, gguf)


def export_question(
    view: SnapshotView, request: AskRequest, out: Path, gguf: bool = False
) -> Exported:
    """Exports the adapter that `parametric` would answer the question with."""
    query = Query.of(request, view.settings)
    if query.rule in ("rag-sequence", "rag-token"):
        raise ConfigError(f"the rule {query.rule} makes no single adapter; give another --compose")
    query = view.retrieve(query, judged=False)
    hits = [query.correction] if query.correction else query.hits
    if not hits:
        raise InputError("no passage was found for the question; check it, and --metadata")
    if not hits[0].adapter:  # another passage's would invent the answer
        best = hits[0].passage
        raise InputError(
            f"the best match, passage {best.position + 1} of {best.document!r}, has no adapter; "
            + _HOW_TO_BAKE[hits[0].why_unbaked]
        )
    weights = weights_of(hits, query.rule)
    if query.rule == "route":
        (reply,) = view.generator.generate([query.prompt(hits)], 1)
        if reply.overflow:
            raise InputError(f"{reply.overflow}; shorten the question")
        weights = reply.weights
    used = [(h, h.adapter, w) for h, w in zip(hits, weights, strict=True) if h.adapter and w]
    adapters = list(in_parallel(view.store.adapters.read, [file for _, file, _ in used]))
    weighted = list(zip(adapters, (weight for _, _, weight in used), strict=True))
    if query.rule == "ties" and len(used) > 1:
        weighted = [(ties(adapters), 1)]
    documents = list(dict.fromkeys(hit.passage.document for hit, _, _ in used))
    return _export(view, weighted, len(used), documents, out, gguf)


def _export(
    view: SnapshotView,
    weighted: list[tuple[Adapter, float]],
    count: int,
    documents: list[str],
    out: Path,
    gguf: bool,
) -> Exported:
    """Adds any warm-up. `{name}` in the folder's own name becomes the adapter's."""
    snapshot = view.snapshot
    folder, base = view.base.folder, snapshot.recipe.base
    if snapshot.warmup:
        weighted = [*weighted, (view.store.adapters.read(snapshot.warmup.file), 1)]
    adapter = compose([each for each, _ in weighted], [weight for _, weight in weighted])
    files = peft_files(adapter, base)
    weights = files[WEIGHTS]
    name = f"lorakiln-{digest(snapshot.fingerprints.base, adapter.alpha, checksum(weights))[:16]}"
    out = out.parent / out.name.replace("{name}", name)

    from lorakiln.models.chat import Chat  # the table needs no torch

    with _staged(out) as staging:
        for file, data in files.items():
            (staging / file).write_bytes(data)
        Chat.load(folder, snapshot.fingerprints.base).save(staging)
        # One from an earlier export would be served as this adapter.
        if gguf or (out / GGUF_NAME).exists():
            model_type = hub.model_type(view.base.pinned)
            write_gguf(adapter, model_type, name, staging / GGUF_NAME)
    allowed = next((rank for rank in _VLLM_RANKS if rank >= adapter.rank), None)
    if adapter.rank > _VLLM_DEFAULT_RANK and not gguf:
        log.warning(
            "the adapter has rank %d, %s; train.scope and train.rank set the rank",
            adapter.rank,
            f"so vLLM needs --max-lora-rank {allowed}"
            if allowed
            else f"and vLLM loads at most {_VLLM_RANKS[-1]}",
        )
    return Exported(snapshot.number, str(out), count, name, adapter.rank, allowed, documents)


def export_table(view: SnapshotView, out: Path) -> int:
    """Writes a row for each baked passage and module. Returns the number of passages.

    In a wider scope, an adapter comes once, under the first of its passages.
    """
    count, is_shared = 0, view.snapshot.recipe.train.scope != "passage"
    written: set[str] = set()
    with _staged(out) as staging, pq.ParquetWriter(staging / TABLE_NAME, MATRICES) as writer:
        for row in view.catalog.rows():
            if row.adapter is None or (is_shared and row.adapter_key in written):
                continue
            written.add(row.adapter_key)
            adapter = view.store.adapters.read(row.adapter.file)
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
    if lacking := view.snapshot.passages - view.snapshot.baked:
        log.warning("left out the passages that have no adapter: %d", lacking)
    return count


@contextmanager
def _staged(out: Path) -> Iterator[Path]:
    """Yields a folder whose files move to `out` once all of them are whole."""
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
