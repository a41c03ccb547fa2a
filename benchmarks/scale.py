"""Bakes two sizes of corpus on Ray with workers that run no model, and reads a folder of PDFs.

python -m benchmarks.scale WORK_FOLDER [--sizes 100000 1000000] [--pdfs 120]
                                       [--refreshes] [--vectors 1000000]
"""

import argparse
import json
import multiprocessing
import random
import resource
import shutil
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np

import lorakiln
from benchmarks import synthetic
from benchmarks.tables import header, row
from lorakiln.corpus.pieces import ReadingRecipe, packed_shard
from lorakiln.corpus.scan import scan
from lorakiln.corpus.sharding import Workers
from lorakiln.objects.folder import Folder
from lorakiln.pipelines import executor
from lorakiln.retrieval.catalog import Catalog
from lorakiln.schemas.settings import resolve
from lorakiln.schemas.snapshot import vector_id
from lorakiln.schemas.work import StageContext
from lorakiln.store.index import Index, build_index
from lorakiln.store.keywords import Keywords
from lorakiln.store.store import Store

SETTINGS = {"resources.shard_size": 2048}
WORKERS = {
    "AUGMENT": "Augmenting",
    "CHECK": "Augmenting",
    "TRAIN": "Training",
    "EMBED": "Embedding",
}
_DICE = random.Random(0)
WORDS = ["".join(_DICE.choices("abcdefghijklmnop", k=_DICE.randint(2, 9))) for _ in range(9999)]


def text(words: int) -> str:
    return " ".join(_DICE.choices(WORDS, k=words))


def measured(folder: Path, size: int, with_refreshes: bool) -> dict[str, float]:
    """In a process of its own, whose peak memory is then the driver's."""
    for stage, worker in WORKERS.items():
        vars(getattr(executor, stage))["path"] = f"benchmarks.synthetic:{worker}"
    corpus, store = folder / "corpus", folder / "store"
    corpus.mkdir(parents=True)
    with (corpus / "rows.jsonl").open("w") as file:
        for n in range(size - 1):
            print(json.dumps({"id": n, "text": text(100)}), file=file)
    (corpus / "note.txt").write_text("Before.")
    first = lorakiln.bake(corpus, store, SETTINGS)
    assert first.passages.trained == size
    figures = {"first bake, s": first.seconds.total, "the driver's peak memory, MB": _peak()}
    if with_refreshes:
        figures |= refreshes(corpus, store)
    shutil.rmtree(folder)
    return figures


def _peak() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def refreshes(corpus: Path, store: Path) -> dict[str, float]:
    figures = {"a full scan with no change, s": lorakiln.bake(corpus, store).seconds.total}
    figures["the peak by then, MB"] = _peak()

    def refresh(text: str) -> float:
        (corpus / "note.txt").write_text(text)
        report = lorakiln.bake(corpus, store, changed=["note.txt"], progress=False)
        assert report.passages.trained == 1
        return report.seconds.total

    figures["refreshing one named document, s"] = refresh("After.")
    with patch("lorakiln.pipelines.bake.open_executor", lambda *_: nullcontext(_Here())):
        requests, moved = _traffic(store, lambda: refresh("Later."))
    figures |= {"its store requests, the index aside": requests, "and its MB": moved}

    def find() -> None:
        opened = Store(store)
        hits = Index(opened, snapshot := opened.current()).search(synthetic.vectors(1, 0)[0], 3)
        Keywords(opened, snapshot)
        Catalog(opened, snapshot).hits([(id, score, 0) for id, score in hits])

    figures["MB read for a first question, with keywords but the index aside"] = _traffic(
        store, find
    )[1]
    return figures


class _Here:
    """Runs the workers in this process, where their requests can be counted."""

    def have_room(self, *_: Any) -> bool:
        return False

    def run(
        self, run: executor.StageRun, context: StageContext, _: Any
    ) -> list[executor.StageResult]:
        worker = run.stages[0].worker()(context)
        outcomes = worker(run.tasks, lambda done: None, np.inf)
        return [executor.StageResult(run.stages[0].name, outcomes, 0, 0, worker.device)]


def _traffic(store: Path, work: Any) -> tuple[int, float]:
    sizes = []

    def counted(verb: str) -> Any:
        real = getattr(Folder, verb)

        def call(folder: Folder, name: str = "", *data: bytes) -> Any:
            ours = folder.uri == str(store.resolve()) and not name.startswith("index/")
            sizes.extend([sum(map(len, data))] * ours)
            result = real(folder, name, *data)
            if ours and isinstance(result, bytes):
                sizes[-1] += len(result)
            return result

        return call

    verbs = ("entry", "entries", "read", "create", "delete")
    with patch.multiple(Folder, **{verb: counted(verb) for verb in verbs}):
        work()
    return len(sizes), sum(sizes) / 1e6


def reading(folder: Path, count: int) -> None:
    """Times a scan of PDFs of 10 pages on a Ray that is up. It includes starting the workers."""
    from lorakiln.pipelines.ray.executor import ray_executor

    folder.mkdir(parents=True)
    for n in range(count):
        pages = [[f"{text(14).capitalize()}." for _ in range(45)] for _ in range(10)]
        (folder / f"{n}.pdf").write_bytes(synthetic.pdf(pages))
    config, seconds = resolve(None, None, None), []
    with ray_executor(None, "") as ray, patch("lorakiln.corpus.sharding.WORTH_SECONDS", 0):
        list(ray.read(ReadingRecipe(config.source, config.chunking, {}), [packed_shard([])], 1))
        for actors in (1, 2):
            workers, began = Workers(partial(ray.read, actors=actors), True), time.perf_counter()
            with scan([folder], config.chunking, config.source, workers=workers) as corpus:
                assert len(corpus.documents) == count
            seconds.append(time.perf_counter() - began)
    shutil.rmtree(folder)
    print()
    header("", "one worker", "two", "ratio")
    row(
        f"reading {count} PDFs, s", *(f"{s:.1f}" for s in seconds), f"{seconds[0] / seconds[1]:.2f}"
    )


def index(folder: Path, count: int) -> None:
    import faiss

    store, rows, queries_qd = Store(folder), 10_000, synthetic.vectors(500, 10**9)
    files, best = [], faiss.ResultHeap(len(queries_qd), 10, keep_max=True)
    for part in range(count // rows):
        vectors_nd = synthetic.vectors(rows, part)
        files.append(store.parts.put_embeddings(f"e{part}", [""] * rows, list(vectors_nd[:, None])))
        scores, found = faiss.knn(queries_qd, vectors_nd, 10, faiss.METRIC_INNER_PRODUCT)
        best.add_result(scores, found + vector_id(part, 0))
    best.finalize()
    started = time.perf_counter()
    built = store.files.put("index", build_index(store, files))
    building = time.perf_counter() - started
    others = list(synthetic.vectors(rows, count)[:, None])
    edited = store.parts.put_embeddings("edited", [""] * rows, others)
    started = time.perf_counter()
    build_index(store, [edited, *files[1:]], [built, *files])
    updating = time.perf_counter() - started
    searched = faiss.deserialize_index(np.frombuffer(store.files.read(built), np.uint8))
    started = time.perf_counter()
    found_qk = np.concatenate([searched.search(query_d[None], 10)[1] for query_d in queries_qd])
    each = (time.perf_counter() - started) / len(queries_qd)
    recall = (best.I[:, :, None] == found_qk[:, None]).any(-1).mean()
    print(
        f"\n{count:,} vectors: recall@10 {recall:.3f}, {built.size / count:.0f} bytes each, "
        f"{searched.nprobe} of {searched.nlist} lists and {1000 * each:.0f} ms a search, "
        f"{building:.0f} s to build, {updating:.1f} s to update a part"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path)
    parser.add_argument("--sizes", type=int, nargs="*", default=[100_000, 1_000_000])
    parser.add_argument("--pdfs", type=int, default=120, help="0 leaves them out")
    parser.add_argument("--refreshes", action="store_true", help="also refresh each store")
    parser.add_argument("--vectors", type=int, help="also build and search an index of so many")
    given, columns = parser.parse_args(), []
    for size in given.sizes:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            arguments = (given.work / str(size), size, given.refreshes)
            columns.append(process.submit(measured, *arguments).result())
    if columns:
        header("", *(f"{size:,}" for size in given.sizes), "ratio")
        for name in columns[0]:
            values = [column[name] for column in columns]
            row(name, *(f"{value:,.1f}" for value in values), f"{values[-1] / values[0]:.2f}")
    if given.pdfs:
        reading(given.work / "pdfs", given.pdfs)
    if given.vectors:
        index(given.work / "vectors", given.vectors)


if __name__ == "__main__":
    main()
