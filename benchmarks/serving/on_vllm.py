"""A server that decodes by itself against one that has vLLM decode, by turns."""

import argparse
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from pathlib import Path

from benchmarks.serving.rig import Server, served
from benchmarks.serving.vllm_process import reading, vllm_server
from benchmarks.speed.timing import by_turns, hardware, seconds
from benchmarks.tables import header, row
from lorakiln.answering.snapshot import SnapshotView
from lorakiln.corpus.questions import read_questions
from lorakiln.evaluation.evaluate import sample


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("questions")
    parser.add_argument("store", type=Path)
    where = parser.add_mutually_exclusive_group(required=True)
    where.add_argument("--vllm", help="a `vllm` program for the CPU, with lorakiln's plugin")
    where.add_argument("--endpoint", help="a vLLM that already serves the store")
    parser.add_argument("--modes", nargs="+", default=["auto", "parametric"])
    parser.add_argument("--clients", nargs="+", type=int, default=[1, 8])
    parser.add_argument("--limit", type=int, default=48)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--precision", default="auto", help="lorakiln's")
    parser.add_argument("--dtype", default="bfloat16", help="vLLM's")
    parser.add_argument("--enforce-eager", action="store_true", help="vLLM compiles nothing")
    arguments = parser.parse_args()
    questions = [
        q.text
        for q in sample(read_questions(arguments.questions, unanswerable=True), arguments.limit)
    ]
    serve = partial(served, arguments.store, "--precision", arguments.precision)
    with (
        _vllm(arguments) as url,
        serve() as own,
        serve("--set", f"ask.adapter_endpoint={url}") as remote,
    ):
        print(hardware())
        header("answers a second", "clients", "lorakiln", "vLLM", "vLLM to lorakiln", "same answer")
        for mode in arguments.modes:
            ask = partial(_answers, questions=questions, mode=mode)
            pairs = zip(ask(own, 8), ask(remote, 8), strict=True)  # both load their adapters
            same = f"{sum(ours == theirs for ours, theirs in pairs)} of {len(questions)}"
            for clients in arguments.clients:
                sides = {"own": partial(ask, own, clients), "vllm": partial(ask, remote, clients)}
                timed = {name: partial(seconds, side) for name, side in sides.items()}
                ours, theirs = by_turns(timed, arguments.rounds).values()
                rates = (f"{len(questions) / each:.1f}" for each in (ours, theirs))
                row(f"`{mode}`", str(clients), *rates, f"**{ours / theirs:.2f}x**", same)
        figures = remote.figures()
    decoded, failed = (
        figures[f"lorakiln_adapter_endpoint_{n}_total"] for n in ("decoded", "failed")
    )
    print(f"\nvLLM decoded {decoded:.0f} prompts, and failed {failed:.0f}.")


def _vllm(arguments: argparse.Namespace) -> AbstractContextManager[str]:
    if arguments.endpoint:
        return nullcontext(arguments.endpoint)
    view = SnapshotView(arguments.store)
    rank = next(
        rank for rank in (8, 16, 32, 64, 128, 256) if rank >= view.snapshot.recipe.train.rank
    )
    flags = [f"--dtype={arguments.dtype}", f"--max-lora-rank={rank}", "--max-num-seqs=32"]
    flags += [
        "--max-loras=8",
        "--max-cpu-loras=128",
        *["--enforce-eager"] * arguments.enforce_eager,
    ]
    flags += ["--lora-target-modules", "gate_proj", "up_proj", "down_proj"]
    return vllm_server(arguments.vllm, view.base.folder, *flags, **reading(arguments.store))


def _answers(server: Server, clients: int, questions: list[str], mode: str) -> list[str | None]:
    with ThreadPoolExecutor(clients) as pool:
        replies = pool.map(partial(server.ask, mode=mode), questions)
        return [reply.choices[0].message.content for reply in replies]


if __name__ == "__main__":
    main()
