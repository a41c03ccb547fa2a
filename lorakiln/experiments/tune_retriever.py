"""Tunes the query encoder on a store's generated questions, and commits it if it does no harm."""

import random
import time
from collections import defaultdict
from dataclasses import dataclass
from itertools import groupby
from statistics import fmean

import numpy as np

from lorakiln.answering.snapshot import SnapshotView
from lorakiln.objects.locate import Location
from lorakiln.progress import StageProgress
from lorakiln.retrieval.retriever import Retriever
from lorakiln.schemas.adapter import Matrix
from lorakiln.schemas.asking import require_positive
from lorakiln.schemas.errors import InputError, RefusedError
from lorakiln.schemas.records import File, ManifestRow, Pair
from lorakiln.schemas.results import Recall, TuningReport
from lorakiln.schemas.snapshot import part_and_row, tombstone_id
from lorakiln.store.index import Index
from lorakiln.store.lease import Lease
from lorakiln.store.store import Store

DEFAULT_LIMIT, MAX_HELD_OUT = 2000, 500
FEWEST_PER_PASSAGE = 8
"""In a large store, a sample of the passages gives about so many questions each."""
ANSWER_TOKENS = 8
RETRIEVED = 3
"""An answer's likelihood is computed for so many passages: the question's own, and the nearest."""


@dataclass(frozen=True)
class _Asked:
    pair: Pair
    row: ManifestRow


def tune_retriever(
    store: Location, *, limit: int | None = None, reset: bool = False, progress: bool = True
) -> TuningReport:
    """Trains the query encoder anew, on at most `limit` generated questions, as a new snapshot.

    It raises RefusedError if recall on held-out questions falls. `reset` only drops the tuning.
    """
    require_positive("limit", limit)
    started, target = time.monotonic(), Store(store)
    target.current()
    with Lease(target, "tuning") as lease:
        lease.acquire()
        view, encoder, recall = SnapshotView(store), None, {}
        trained, held_out = ([], []) if reset else _questions(view, limit or DEFAULT_LIMIT)
        if trained:
            encoder = _train(view, trained, progress)
            recall = {name: _recall(view, encoder, name, held_out) for name in ("dense", "hybrid")}
        record = latest = view.snapshot
        if encoder != latest.query_encoder:
            in_use = ("dense", view.settings.retriever)
            _check({name: recall[name] for name in recall if name in in_use}, len(held_out))
            lease.require()
            record = target.snapshots.commit(
                latest.following("tune-retriever", query_encoder=encoder)
            )
    seconds = time.monotonic() - started
    return TuningReport(
        record.number, record is not latest, len(trained), len(held_out), recall, seconds
    )


def _questions(view: SnapshotView, limit: int) -> tuple[list[_Asked], list[_Asked]]:
    """Returns seeded samples of the pairs to train on, and of the probes to test with."""
    rng, rows = (
        random.Random(0),
        [*{r.text_key: r for r in view.catalog.rows() if r.adapter}.values()],
    )
    pairs, probes = [], []
    for row in rng.sample(rows, min(len(rows), max(MAX_HELD_OUT, limit // FEWEST_PER_PASSAGE))):
        augmentation = view.store.augmentations.read(row.augmentation_key)
        own = rng.sample(augmentation.pairs, len(augmentation.pairs))
        held = augmentation.probes or own[1:2]
        tested = {pair.question for pair in held}
        pairs += [_Asked(pair, row) for pair in own if pair.question not in tested]
        probes += [_Asked(pair, row) for pair in held]
    if len(rows) < 2 or not (pairs and probes):
        raise InputError(
            f"{view.store.uri} has too few generated questions; tuning needs two baked passages"
        )
    return rng.sample(pairs, min(len(pairs), limit)), rng.sample(
        probes, min(len(probes), MAX_HELD_OUT)
    )


def _train(view: SnapshotView, asked: list[_Asked], progress: bool) -> File:
    from lorakiln.experiments.query_encoder import RetrievalExample, train_query_encoder

    embedder, index = view.retriever.embedder, Index(view.store, view.snapshot)
    vectors = [embedder.question(each.pair.question) for each in asked]
    retrieved = [
        [
            *dict.fromkeys(
                [each.row.vector_id, *(id for id, _ in index.search(vector_d, RETRIEVED, None))]
            )
        ][:RETRIEVED]
        for each, vector_d in zip(asked, vectors, strict=True)
    ]
    places = {id: n for n, id in enumerate(sorted({id for ids in retrieved for id in ids}))}
    logprobs = _answer_logprobs(view, asked, retrieved, progress)
    examples = [
        RetrievalExample(each.pair.question, vector_d, {places[id]: p for id, p in found.items()})
        for each, vector_d, found in zip(asked, vectors, logprobs, strict=True)
    ]
    with StageProgress("Tuning", 1, progress) as bar:
        adapter = train_query_encoder(embedder, examples, _vectors(view, [*places]), bar.advance)
        bar.show(1)
    rows = [row for row in view.catalog.rows() if row.vector_id in places]
    learned = {each for row in rows for each in (tombstone_id(row.document), row.document_hash)}
    return view.store.encoders.put(adapter, learned)


def _answer_logprobs(
    view: SnapshotView, asked: list[_Asked], retrieved: list[list[int]], progress: bool
) -> list[dict[int, float]]:
    """Returns the answers' logprobs under each retrieved passage's adapter.

    A wider adapter is the same for several passages, so then the base model reads the passage.
    """
    from lorakiln.experiments.query_encoder import answer_logprobs
    from lorakiln.models.chat import Chat, Sample
    from lorakiln.models.loading import load_language_model
    from lorakiln.models.prompts import reading_pair
    from lorakiln.training.model import PackedModel

    snapshot, folder, adapters = view.snapshot, view.base.folder, view.store.adapters
    chat, warmup = (
        Chat.load(folder, snapshot.fingerprints.base),
        adapters.read(snapshot.warmup.file) if snapshot.warmup else None,
    )
    model = PackedModel(load_language_model(folder, "auto"), warmup)
    askers = defaultdict(list)
    for n, ids in enumerate(retrieved):
        for id in ids:
            askers[id].append(n)
    logprobs: list[dict[int, float]] = [{} for _ in asked]
    with StageProgress("Scoring", len(askers), progress) as bar:
        for id, numbers in askers.items():
            hit, pairs = view.catalog.hit(id), [asked[n].pair for n in numbers]
            file = hit.adapter if snapshot.recipe.train.scope == "passage" else None
            text = [hit.passage.titled]
            whole = (
                chat.pair(p.question, p.answer)
                if file
                else reading_pair(chat, p.question, text, p.answer)
                for p in pairs
            )
            samples = [
                Sample(s.tokens[: s.first_target + ANSWER_TOKENS], s.first_target) for s in whole
            ]
            found = answer_logprobs(model, adapters.read(file) if file else None, samples)
            for n, logprob in zip(numbers, found, strict=True):
                logprobs[n][id] = logprob
            bar.advance(1)
    return logprobs


def _vectors(view: SnapshotView, ids: list[int]) -> Matrix:
    """Reads each passage's first vector. The ids must be in order."""
    pieces = []
    for number, places in groupby(map(part_and_row, ids), lambda place: place[0]):
        _, vectors = view.store.parts.embeddings(view.snapshot.parts[number].embeddings)
        pieces += [vectors[row][:1] for _, row in places]
    return np.concatenate(pieces)


def _recall(view: SnapshotView, encoder: File, method: str, held_out: list[_Asked]) -> Recall:
    settings = view.settings.model_copy(update={"retriever": method, "reranker": None})

    def at_1(tuned: File | None) -> float:
        snapshot = view.snapshot.model_copy(update={"query_encoder": tuned})
        retriever = Retriever(view.store, snapshot, view.catalog, settings, view.runtime)
        firsts = ((retriever.find(each.pair.question, 1).hits[0], each.row) for each in held_out)
        return fmean(hit.passage.key == row.text_key for hit, row in firsts)

    return Recall(at_1(view.snapshot.query_encoder), at_1(encoder))


def _check(recall: dict[str, Recall], questions: int) -> None:
    for method, each in recall.items():
        if each.after < each.before:
            hint = "; tuning mostly helps a store with ask.retriever=dense"
            raise RefusedError(
                f"with the tuned encoder, {method} finds the right passage first for "
                f"{each.after:.1%} of {questions} held-out questions, down from {each.before:.1%}, "
                f"so it was not committed{hint if method != 'dense' else ''}"
            )
