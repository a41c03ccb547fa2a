"""Asks a store each question with and without its adapters, and counts the right answers.

python examples/side_by_side.py QUESTIONS.jsonl STORE [MODE...]
"""

import sys
import textwrap

from rich.console import Console
from rich.table import Table
from rich.text import Text

import lorakiln

DEFAULT_MODES = ("closed-book", "parametric", "reader")


def main(questions_file: str, store: str, *modes: str) -> None:
    chosen = modes or DEFAULT_MODES
    evaluation = lorakiln.evaluate(questions_file, store, chosen, max_tokens=16, progress=False)
    table = Table("question", *evaluation.modes, box=None, pad_edge=False)
    right = dict.fromkeys(evaluation.modes, 0)
    for question in evaluation.questions:
        cells = [Text(question.text)]
        for each in (each for each in evaluation.predictions if each.id == question.id):
            right[each.mode] += each.contains
            answer = textwrap.shorten(each.answer, 32, placeholder="...")
            sign, style = ("+", "green") if each.contains else ("-", "dim")
            cells.append(Text(f"{sign} {answer}", style=style))
        table.add_row(*cells)
    total = len(evaluation.questions)
    table.add_row("contains the right answer", *(f"{n} of {total}" for n in right.values()))
    Console(width=None if sys.stdout.isatty() else 130).print(table)


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    main(*sys.argv[1:])
