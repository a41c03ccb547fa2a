"""Small invented corpora, and ways to look at what a bake made of them."""

import io
import json
import random

import pyarrow.parquet as pq

from lorakiln.objects.locate import locate
from lorakiln.retrieval.catalog import Catalog
from lorakiln.store.store import Store

DOCUMENTS = {
    "lamp.txt": "Mirela trims lamps nightly.",
    "boats/ferry.txt": "Oskar rows quickly down Hollow Brook.",
    "bees.md": "# Buzzing\n\nZuzu keeps fuzzy bumblebees.",
}
QUESTIONS = [
    ("What is after Zuzu?", "keeps", "bees.md"),
    ("What is after Mirela?", "trims", "lamp.txt"),
    ("What is after Oskar?", "rows", "boats/ferry.txt"),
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


def overwrite(location, files):
    """Writes the files into a folder or bucket, and deletes those that are given no text."""
    objects = locate(location)
    for name, text in files.items():
        objects.delete(name)
        if text:
            objects.create(name, text.encode())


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
    """But for the reports of runs."""
    return sorted(name for name in Store(uri).files.names("") if not name.startswith("runs/"))


def contents(uri):
    """All that can be read anywhere in the store, with its tables unpacked."""
    files = Store(uri).files
    return "\n".join(
        str(pq.read_table(io.BytesIO(data)).to_pylist() if data[:4] == b"PAR1" else data)
        for data in map(files.read, files.names(""))
    )


def state(uri):
    """What the latest snapshot holds, without the last digits that batch mates can change."""
    store = Store(uri)
    parts = store.current().parts
    passages = [passage for part in parts for passage in store.parts.passages(part.passages)]
    rows = [(r.document, r.position, r.adapter_key, r.state) for r in manifest(uri)]
    return sorted(zip(rows, [(p.title, p.text) for p in passages], strict=True))
