"""Small invented corpora, and ways to look at what a bake made of them."""

import json
import random

from lorakiln.serving.catalog import Catalog
from lorakiln.store.store import Store

DOCUMENTS = {
    "lamp.txt": "Mirela trims lamps nightly.",
    "boats/ferry.txt": "Oskar rows quickly down Hollow Brook.",
    "bees.md": "# Buzzing\n\nZuzu keeps fuzzy bumblebees.",
}
QUESTIONS = [
    ("What comes after Zuzu?", "keeps", "bees.md"),
    ("What comes after Mirela?", "trims", "lamp.txt"),
    ("What comes after Oskar?", "rows", "boats/ferry.txt"),
]


def questions_file(folder, questions=QUESTIONS):
    rows = ({"question": q, "answers": [a], "documents": [d]} for q, a, d in questions)
    return write(folder, {"q.jsonl": "\n".join(map(json.dumps, rows))}) / "q.jsonl"


def write(folder, files):
    for name, content in files.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder


def jsonl(**texts):
    return "".join(json.dumps({"id": id, "text": text}) + "\n" for id, text in texts.items())


def sentences(count, seed=0):
    dice = random.Random(seed)

    def word():
        return "".join(dice.choices("abcdefghijklmnop", k=dice.randint(3, 8)))

    return [
        " ".join(word() for _ in range(dice.randint(8, 28))).capitalize() + "."
        for _ in range(count)
    ]


def manifest(uri):
    store = Store(uri)
    return list(Catalog(store, store.current()).rows())


def texts(uri):
    store = Store(uri)
    parts = store.current().parts
    return {p.document: p.text for part in parts for p in store.parts.passages(part.passages)}


def names(uri):
    return sorted(Store(uri).files.names(""))
