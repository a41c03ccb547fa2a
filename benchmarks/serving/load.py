"""16 clients across a refresh, in float32: no failure, flat memory, and each answer as if alone.

The corpus is JSON Lines, and must be baked in the store already. A copy of the store is served.
"""

import argparse
import json
import shutil
import subprocess
import sys
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import openai

import lorakiln
from benchmarks.serving.rig import Server, served
from benchmarks.tables import header, row
from lorakiln.corpus.questions import read_questions
from lorakiln.evaluation.evaluate import sample

CLIENTS = 16
MODES = ("auto", "parametric", "auto", "parametric", "auto", "combine")
MOST_GROWTH = 1.05
"""Of memory, from the end of the second round to the highest later end."""

Asked = tuple[str, str]
Result = tuple[int, str, tuple[tuple[str, str], ...]]
"""The snapshot, the answer, and each source's document and route."""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("corpus", "questions", "store"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--limit", type=int, default=120, help="requests in a round")
    parser.add_argument("--rounds", type=int, default=8)
    arguments = parser.parse_args()
    questions = sample(read_questions(arguments.questions), arguments.limit)
    asked = [(question.text, MODES[n % len(MODES)]) for n, question in enumerate(questions)]
    with tempfile.TemporaryDirectory() as folder:
        store = shutil.copytree(arguments.store, Path(folder, "store"))
        edited = _edited(arguments.corpus, Path(folder, "corpus.jsonl"))
        alone = _alone(store, asked)
        results, memory = _under_load(store, edited, asked, arguments.rounds)
        alone |= _alone(store, asked)
    failed = sum(result is None for _, result in results)
    unlike = sum(result != alone.get((result[0], each)) for each, result in results if result)
    by_snapshot = Counter(result[0] for _, result in results if result)
    moved = sum(len({alone[n, each][1:] for n in by_snapshot}) > 1 for each in asked)
    growth = max(memory[2:]) / memory[1]
    print(f"\n{len(results)} requests, by snapshot {dict(by_snapshot)}: {failed} failed")
    print(f"{unlike} are unlike the answer alone; the refresh changed {moved} of {len(asked)}")
    print(f"memory grew by {growth - 1:.1%} after the second round")
    sys.exit(bool(failed or unlike or growth > MOST_GROWTH or len(by_snapshot) < 2))


def _edited(corpus: Path, out: Path) -> Path:
    """A tenth of the documents go, and a tenth change, which leaves those unbaked."""
    rows = list(map(json.loads, corpus.read_text().splitlines()))
    for each in rows[5::10]:
        each["text"] += " This was checked again."
    out.write_text("\n".join(json.dumps(each) for n, each in enumerate(rows) if n % 10))
    return out


def _alone(store: Path, asked: list[Asked]) -> dict[tuple[int, Asked], Result]:
    engine, results = lorakiln.Engine(store, precision="float32"), {}
    for each in asked:
        answer = engine.ask(*each)
        sources = tuple((source.document, source.route) for source in answer.sources)
        results[answer.snapshot, each] = answer.snapshot, answer.answer, sources
    return results


def _under_load(
    store: Path, edited: Path, asked: list[Asked], rounds: int
) -> tuple[list[tuple[Asked, Result | None]], list[float]]:
    """The cache holds fewer adapters than are used, so that they come and go all the time."""
    bake = [sys.executable, "-m", "lorakiln", "bake", edited, "--store", store, "--max-passages=0"]
    results, memory, refresh = [], [], None
    header("round", "snapshots", "memory, MB", "adapters, MB", "answers in a pass")
    with (
        served(store, "--precision=float32", "--cache-mb=32") as server,
        ThreadPoolExecutor(CLIENTS) as pool,
    ):
        for number in range(1, rounds + 1):
            if number == 3:
                refresh = subprocess.Popen(bake, stdout=subprocess.DEVNULL)
            replies = list(pool.map(lambda each: _ask(server, each), asked))
            results += zip(asked, replies, strict=True)
            figures = server.figures()
            memory.append(figures["process_resident_memory_bytes"])
            mates = figures["lorakiln_pass_sequences_total"] / figures["lorakiln_passes_total"]
            row(
                str(number),
                ", ".join(map(str, sorted({reply[0] for reply in replies if reply}))),
                f"{memory[-1] / 2**20:.0f}",
                f"{figures['lorakiln_adapter_cache_bytes'] / 2**20:.0f}",
                f"{mates:.1f}",
            )
    if refresh is None or refresh.wait():
        sys.exit("the refresh didn't succeed")
    return results, memory


def _ask(server: Server, asked: Asked) -> Result | None:
    try:
        reply = server.ask(*asked)
    except openai.APIError as error:
        print(error, file=sys.stderr)
        return None
    sources = tuple((source["document"], source["route"]) for source in reply.sources)
    return reply.snapshot, reply.choices[0].message.content, sources


if __name__ == "__main__":
    main()
