"""What a bake of one changed passage costs besides its augmenting and training."""

import json
import shutil
import subprocess
import sys
import tempfile
import uuid
from pathlib import Path

from benchmarks.speed.timing import by_turns, report, seconds

# The least that any bake on Ray must do, in one process.
FLOOR = """
import faiss, ray.data
from lorakiln.models.embedder import Embedder
from lorakiln.models.hub import find_model
from lorakiln.models.loading import load_language_model, load_tokenizer
from lorakiln.pipelines.ray.cluster import connected
from lorakiln.schemas.settings import resolve

config = resolve("laptop", None, None)
with connected(None):
    Embedder(find_model(config.embed).folder, config.embed)
    for model in (config.augment, config.base):
        load_language_model(folder := find_model(model).folder, "auto")
        load_tokenizer(folder)
"""


def fixed_cost(store: str, corpus: str, rounds: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        copy, note = shutil.copytree(store, Path(folder, "store")), Path(folder, "note.txt")

        def bake() -> float:
            note.write_text(f"The gate's code is {uuid.uuid4().int % 10**6}.")
            command = [
                sys.executable,
                "-m",
                "lorakiln",
                "bake",
                corpus,
                note,
                "--store",
                copy,
                "--json",
            ]
            replies = []
            whole = seconds(lambda: replies.append(_run(command)))
            baked = json.loads(replies[0])
            assert baked["passages"]["trained"] == 1
            return whole - baked["seconds"]["augment"] - baked["seconds"]["train"]

        sides = {
            "ours": bake,
            "floor": lambda: seconds(lambda: _run([sys.executable, "-c", FLOOR])),
        }
        ours, floor = by_turns(sides, rounds).values()
    report("fixed cost of a bake, s", f"{ours:.1f}", f"{floor:.1f}", f"{ours / floor:.2f}x")


def _run(command: list[str | Path]) -> bytes:
    return subprocess.run(command, capture_output=True, check=True).stdout
