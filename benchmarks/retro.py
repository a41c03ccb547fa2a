"""Measures a retrofitted store: on the next version of its text, or on questions.

python -m benchmarks.retro text NEW_SOURCE STORE
python -m benchmarks.retro latency QUESTIONS STORE
"""

import argparse
import math
import random
import time
from collections.abc import Callable, Sequence
from statistics import median

import torch

import lorakiln
from benchmarks.tables import header, row
from lorakiln.answering.snapshot import SnapshotView
from lorakiln.corpus.questions import read_questions
from lorakiln.corpus.scan import scan
from lorakiln.experiments.retro import chunks, mode
from lorakiln.experiments.retro.samples import NEIGHBOURS
from lorakiln.experiments.retro.training import losses
from lorakiln.schemas.asking import Mode
from lorakiln.schemas.records import Passage

OVERLAP_WORDS = 8
"""A passage overlaps the store if they have so many words in a row in common."""
TIMED: tuple[Mode, ...] = ("retro", "context", "parametric")


@torch.no_grad()
def text(source: str, store: str, limit: int) -> None:
    """Prints the bits per byte of the source's passages that the store doesn't have."""
    view, rng = SnapshotView(store), random.Random(0)
    if not (file := view.snapshot.retrofit):
        raise SystemExit(f"{store} has no retrofit")
    (model, weights), recipe = mode.load(view, file), view.snapshot.recipe
    stored = [view.catalog.hit(each.vector_id).passage for each in view.catalog.rows()]
    known, runs = {p.key for p in stored}, {run for p in stored for run in _runs(p)}
    with scan([source], recipe.chunking, recipe.source) as corpus:
        changed = [p for p in corpus.spool.passages(corpus.documents) if p.key not in known]

    def nearest(query: str, _: str) -> list[str]:
        return [hit.passage.titled for hit in view.retriever.find(query, NEIGHBOURS).hits]

    def bits(passage: Passage, search: chunks.Search, own: torch.Tensor) -> tuple[float, int]:
        sample, _ = chunked = chunks.of_passage(model.chat, passage, search)
        size = len(model.chat.decode(sample.tokens[sample.first_target :]).encode())
        return losses(model, own, [chunked]).sum().item() / math.log(2), size

    def at_random(passage: Passage) -> tuple[float, int]:
        drawn = [each.titled for each in rng.sample(stored, NEIGHBOURS)]
        return bits(passage, lambda *_: drawn, weights)

    ways: dict[str, Callable[[Passage], tuple[float, int]]] = {
        "the base": lambda passage: bits(passage, lambda *_: [], weights),
        "random neighbours": at_random,
        "nearest, untrained": lambda passage: bits(passage, nearest, model.initial()),
        "nearest": lambda passage: bits(passage, nearest, weights),
    }
    drawn = rng.sample(changed, min(limit, len(changed)))
    found = {passage: [way(passage) for way in ways.values()] for passage in drawn}
    unlike = [passage for passage in drawn if runs.isdisjoint(_runs(passage))]
    header("bits per byte", *ways, "against random")
    for name, own in {f"of {len(changed)} changed": drawn, "overlap nothing": unlike}.items():
        if each := [_per_byte(way) for way in zip(*map(found.get, own), strict=True)]:
            row(f"{len(own)} {name}", *(f"{n:.3f}" for n in each), f"{each[3] / each[1] - 1:+.0%}")


def _per_byte(passages: Sequence[tuple[float, int]]) -> float:
    return sum(bits for bits, _ in passages) / sum(size for _, size in passages)


def _runs(passage: Passage) -> set[tuple[str, ...]]:
    words = passage.text.split()
    return {tuple(words[n : n + OVERLAP_WORDS]) for n in range(len(words) - OVERLAP_WORDS + 1)}


def latency(questions: str, store: str, limit: int) -> None:
    """Prints the median time to the first token. `retro` is asked twice, cold and then warm."""
    engine, asked = lorakiln.Engine(store), read_questions(questions)
    view = engine.view
    for name in TIMED:
        engine.ask(asked[0].text, name, max_tokens=1)
    model, _ = mode.load(view, view.snapshot.retrofit)

    def milliseconds(question: str, name: Mode, k: int) -> float:
        started = time.perf_counter()
        engine.ask(question, name, k, max_tokens=1)
        return 1000 * (time.perf_counter() - started)

    header("ms to the first token", *TIMED, "retro, its neighbours already encoded")
    for k in (1, 3, 10):
        times = []
        for question in random.Random(k).sample(asked, min(limit, len(asked))):
            model.forget()
            times.append([milliseconds(question.text, name, k) for name in (*TIMED, "retro")])
        row(f"k = {k}", *(f"{median(each):,.0f}" for each in zip(*times, strict=True)))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measure", choices=("text", "latency"))
    parser.add_argument("input")
    parser.add_argument("store")
    parser.add_argument("--limit", type=int, default=1000, help="take a sample of so many")
    given = parser.parse_args()
    {"text": text, "latency": latency}[given.measure](given.input, given.store, given.limit)
