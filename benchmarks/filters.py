"""Counts the sound pairs that the teacher presets' filters keep, and the corrupted ones they catch.

CORPUS has rows of `id`, `title` and `text`, and PAIRS rows of `document`, `question` and `answer`.
A "new" number, name or flag isn't in the passage, and an "other" one is from another of its facts.
"""

import argparse
import json
import random
import re
import time
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from benchmarks.tables import header, row
from lorakiln.augmentation.backends.choice import load_judge
from lorakiln.augmentation.support import supported
from lorakiln.schemas.records import Pair, Passage
from lorakiln.schemas.settings import resolve
from lorakiln.text.sentences import words

NUMBER = re.compile(r"(?<![\w.,])\d+(?:[.,]\d+)*(?!\w)")
WHOLE_ANSWERS = {
    "name": (re.compile(r"(?!Yes$|No$)(the )?[A-Z][A-Za-z.'-]+( [A-Z][A-Za-z.'-]+){0,3}"), "Oslo"),
    "flag": (re.compile(r"`?--[\w-]+`?"), "--quiet"),
}


def corrupted(
    pair: Pair, text: str, answers: set[str], rng: random.Random
) -> Iterator[tuple[str, str]]:
    """Yields each kind of corruption that suits the pair, with its wrong answer."""
    answer, said = pair.answer, set(words(f"{pair.question} {pair.answer}"))
    if answer in ("Yes", "No"):
        yield "flipped yes or no", "No" if answer == "Yes" else "Yes"
    if NUMBER.search(answer):
        known = set(NUMBER.findall(text))
        new = rng.choice([n for n in map(str, range(2, 2030)) if n not in known])
        yield "new number", NUMBER.sub(new, answer, 1)
        if others := sorted(known - said):
            yield "other number", NUMBER.sub(rng.choice(others), answer, 1)
    for kind, (form, new) in WHOLE_ANSWERS.items():
        if form.fullmatch(answer):
            yield f"new {kind}", new
            others = [each for each in sorted(answers) if form.fullmatch(each)]
            others = [each for each in others if not set(words(answer)) <= set(words(each))]
            if others := [each for each in others if not set(words(each)) <= said]:
                yield f"other {kind}", rng.choice(others)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("pairs", type=Path)
    parser.add_argument("--sample", type=int, default=1000, help="pairs of each kind")
    arguments, rng = parser.parse_args(), random.Random(0)
    rows = map(json.loads, arguments.corpus.read_text().splitlines())
    passages = {each["id"]: Passage(each["id"], 0, each["title"], each["text"]) for each in rows}
    written: dict[Passage, list[Pair]] = defaultdict(list)
    for each in map(json.loads, arguments.pairs.read_text().splitlines()):
        written[passages[each["document"]]].append(Pair(each["question"], each["answer"]))
    kinds: dict[str, list[tuple[Passage, Pair]]] = defaultdict(list)
    for passage, pairs in written.items():
        answers = {pair.answer for pair in pairs}
        for pair in pairs:
            for kind, answer in [
                ("sound", pair.answer),
                *corrupted(pair, passage.text, answers, rng),
            ]:
                kinds[kind].append((passage, Pair(pair.question, answer)))

    judge = load_judge(resolve("teacher", None, None), follows_instructions=True)
    header("pairs", "tried", "kept without the judge", "kept with it", "CPU-ms a pair")
    for kind, found in sorted(kinds.items()):
        size = min(len(found), arguments.sample if kind == "sound" else arguments.sample // 10)
        sample: dict[Passage, list[Pair]] = defaultdict(list)
        for passage, pair in rng.sample(found, size):
            sample[passage].append(pair)
        began = time.process_time()
        kept = [sum(len(supported(*each, j)) for each in sample.items()) for j in (None, judge)]
        cost = 1000 * (time.process_time() - began) / size
        row(kind, str(size), *(f"{number / size:.1%}" for number in kept), f"{cost:.0f}")


if __name__ == "__main__":
    main()
