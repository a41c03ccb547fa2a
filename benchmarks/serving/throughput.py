"""Eight clients against one, and one against an `Engine`, on the same questions and by turns."""

import argparse
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import lorakiln
from benchmarks.serving.rig import Server, served
from benchmarks.speed.timing import by_turns, hardware, seconds
from benchmarks.tables import header, row
from lorakiln.corpus.questions import read_questions
from lorakiln.evaluation.evaluate import sample


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("questions")
    parser.add_argument("store", type=Path)
    parser.add_argument("--modes", nargs="+", default=["auto", "parametric"])
    parser.add_argument("--limit", type=int, default=96)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--precision", default="auto")
    arguments = parser.parse_args()
    questions = [q.text for q in sample(read_questions(arguments.questions), arguments.limit)]
    engine = lorakiln.Engine(arguments.store, precision=arguments.precision)
    print(hardware())
    header(
        "answers a second", "`Engine`", "1 client", "8 clients", "8 to 1", "a lone client's wait"
    )
    with served(arguments.store, "--precision", arguments.precision) as server:
        for mode in arguments.modes:
            sides = {
                "engine": lambda m=mode: [engine.ask(question, m) for question in questions],
                "one": partial(_together, server, questions, mode, 1),
                "eight": partial(_together, server, questions, mode, 8),
            }
            sides["engine"](), sides["eight"]()  # both have their adapters in memory
            timed = {name: partial(seconds, side) for name, side in sides.items()}
            direct, one, eight = by_turns(timed, arguments.rounds).values()
            rates = (f"{len(questions) / each:.1f}" for each in (direct, one, eight))
            row(f"`{mode}`", *rates, f"**{one / eight:.2f}x**", f"**{one / direct:.2f}x**")


def _together(server: Server, questions: list[str], mode: str, clients: int) -> None:
    with ThreadPoolExecutor(clients) as pool:
        list(pool.map(partial(server.ask, mode=mode), questions))


if __name__ == "__main__":
    main()
