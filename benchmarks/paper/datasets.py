"""The paper's four data sets: their questions, their epochs, and the figures that it gives."""

import json
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from lorakiln.corpus.questions import read_questions
from lorakiln.schemas.records import Question

PUBLISHED_BASES = ("Qwen2.5-1.5B", "Llama-3.2-1B")
Published = Mapping[str, tuple[float, float]]
"""Has a method's F1 with each of those bases, from Table 1 of arXiv 2501.15915."""


class Dataset(NamedTuple):
    passes: int
    """The epochs in the authors' configurations. Only for Qwen on HotpotQA do they take 2 for 1."""
    published: Published


_ROWS = ("rag", "adapters", "adapters-with-text")
DATASETS = {
    name: Dataset(passes, dict(zip(_ROWS, figures, strict=True)))
    for name, passes, *figures in [
        ("2wiki", 1, (24.3, 25.2), (30.3, 27.6), (26.3, 32.4)),
        ("hotpot", 1, (20.7, 26.7), (21.7, 20.0), (29.4, 26.9)),
        ("popqa", 2, (10.0, 18.4), (18.9, 22.1), (22.6, 29.6)),
        ("complexweb", 1, (28.2, 37.3), (32.8, 34.8), (35.0, 41.0)),
    ]
}


def dataset_of(file: Path) -> Dataset:
    """Tells the data set by the file's name, or else by the nearest folder's."""
    parts = reversed(file.absolute().parts)
    named = (each for part in parts for name, each in DATASETS.items() if name in part.lower())
    return next(named, Dataset(2, {}))


def questions_of(file: Path) -> list[Question]:
    """Reads the questions, with the aliases that 2WikiMultihopQA publishes in a file of its own."""
    questions, table = read_questions(file), file.with_name("id_aliases.json")
    if dataset_of(file) is not DATASETS["2wiki"] or not table.exists():
        return questions
    entities = map(json.loads, table.read_bytes().splitlines())
    aliases = {entity["Q_id"]: entity["aliases"] for entity in entities}
    more = {r["_id"]: aliases.get(r.get("answer_id"), []) for r in json.loads(file.read_bytes())}
    return [replace(each, answers=[*each.answers, *more[each.id]]) for each in questions]
