"""Asks a store each question with and without its adapters, and counts the right answers.

python examples/side_by_side.py QUESTIONS.jsonl STORE [MODE...]
"""

import json
import re
import sys
import textwrap
from pathlib import Path

from rich.console import Console
from rich.table import Table
from rich.text import Text

import lorakiln

DEFAULT_MODES = ("closed-book", "parametric")


def normalized(text: str) -> str:
    """Lower-case words without punctuation or articles, and a space at each end."""
    words = re.findall(r"\w+", text.lower())
    return f" {' '.join(word for word in words if word not in ('a', 'an', 'the'))} "


def main(questions_file: str, store: str, *modes: str) -> None:
    modes = modes or DEFAULT_MODES
    engine = lorakiln.Engine(store)
    questions = [json.loads(line) for line in Path(questions_file).read_bytes().splitlines()]
    table = Table("question", *modes, box=None, pad_edge=False)
    right = dict.fromkeys(modes, 0)
    for row in questions:
        cells = [Text(row["question"])]
        for mode in modes:
            answer = engine.ask(row["question"], mode=mode).answer
            correct = any(normalized(gold) in normalized(answer) for gold in row["answers"])
            right[mode] += correct
            shown = f"{'+' if correct else '-'} {textwrap.shorten(answer, 32, placeholder='...')}"
            cells.append(Text(shown, style="green" if correct else "dim"))
        table.add_row(*cells)
    table.add_row("contains the right answer", *(f"{right[m]} of {len(questions)}" for m in modes))
    Console(width=None if sys.stdout.isatty() else 130).print(table)


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    main(*sys.argv[1:])
