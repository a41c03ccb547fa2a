"""Writes the stores in 6db8d4d/. It runs on that release's code and test helpers: see README.md."""

import json
import os
import shutil
import sys
import tempfile
from pathlib import Path

REVISION = "0" * 40
CORPUS = {
    "lamp.txt": "Mirela paints seven lamps weekly.",
    "bees.md": "---\nteam: garden\n---\n# Buzzing\n\nZuzu keeps fuzzy bumblebees.\n\n"
    "# Honey\n\nIlse jars amber honey.",
    "ferry.txt": "Oskar rows down Hollow Brook.",
    "rows.jsonl": '{"id": 7, "title": "Seven", "text": "Tamsin mends old nets."}\n',
    "secret.txt": "Quillon hides the brass key.",
}
PAIRS = (
    "question,answer,document\n"
    "Who tends the hives?,Zuzu does.,bees.md\n"
    "When is market day?,On Fridays.,\n"
)
GUIDE = {
    "guide.md": "# Boats\n\nFour tarred hulls lie ashore all through winter.\n\n"
    "## Oars\n\nEach oar is cut from one ash plank.\n\n"
    "## Sails\n\nEvery sail is dyed red with oak bark.\n\n"
    "# Docks\n\nBoth stone docks face north toward open water.\n\n"
    "## Fees\n\nMooring costs one crown for every started day."
}
"""Only the store `document` has it. Its five passages are cut into adapters of at most three."""
LONE_PAIR = "pairs/54ba00a2ca4b"
RECIPES = {
    "default": ("laptop-2", {"source.pairs": "pairs.csv"}),
    "document": (
        "laptop",
        {"train.scope": "document", "train.document_passages": 3}
        | {"chunking.method": "structure", "chunking.words": 10},
    ),
    "corpus": ("laptop", {"train.scope": "corpus"}),
}


def write_models(folder, hub):
    from transformers import AutoConfig, AutoModel

    from tests import tiny

    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1}
    base = tiny.causal_model(**sizes, head_dim=4, tie_word_embeddings=True)
    sizes |= {"vocab_size": tiny.VOCABULARY, "num_attention_heads": 2}
    embedder = AutoModel.from_config(
        AutoConfig.for_model("bert", **sizes, max_position_embeddings=256)
    )
    for role, model in (("base", base), ("embed", embedder)):
        tiny.save(model, folder / role)
        shutil.copytree(folder / role, hub / f"models--example--{role}/snapshots" / REVISION)


def write_store(name, out, endpoint):
    import pytest

    import lorakiln
    from lorakiln.pipelines import options
    from lorakiln.pipelines.ray import train
    from lorakiln.workers.warmup import train_warmup
    from tests import corpora, logs
    from tests.pipelines.test_endpoint_failures import bake_as_released

    store, (preset, config) = out / name, RECIPES[name]
    config = config | {"augment.model": "scripted", "augment.endpoint": endpoint.url}
    config |= {"train.rank": 1, "resources.precision": "float32"}
    for role in ("base", "embed"):
        config |= {f"{role}.model": f"example/{role}", f"{role}.revision": REVISION}

    def bake(corpus, store, config, **flags):
        lorakiln.bake(corpus, store, config, preset=preset, **flags)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(options, "absolute", str)  # so that the record names no folder
        patch.setattr(train, "run_warmup", lambda task, *_: train_warmup(task) or 1)
        if name == "document":
            questions = corpora.questions_file(Path(), [("Who rows?", "Oskar", "ferry.txt")])
            lorakiln.warmup(questions, store, config | {"warmup.rank": 1}, preset=preset)
            corpora.write(Path("docs"), GUIDE)
        corpus = corpora.write(Path("docs"), CORPUS | {"lamp.txt": "Mirela trims lamps nightly."})
        bake_as_released(bake, corpus, store, config)
        corpora.write(corpus, CORPUS)
        if name == "default":
            bake(corpus, store, config, retry_failed=True)
            lorakiln.correct("Who rows the ferry?", "Ida", store, document="ferry.txt")
            lorakiln.correct("What is the toll?", "Two crowns", store)
            logs.ask(out / "question-log", store, "lamp.txt", 2, question="Who paints lamps?")
            logs.ask(out / "question-log", store, LONE_PAIR, question="Market day?")
            lorakiln.erase("secret.txt", store)
            lorakiln.tune_retriever(store)
        else:
            lorakiln.erase("secret.txt", store)
            bake(corpus, store, config, retry_failed=name == "corpus")
    shutil.rmtree(corpus)
    for lease in store.glob("lease/*"):
        anonymous = {"host": "example", "machine": None, "pid": 1}
        lease.write_text(json.dumps(json.loads(lease.read_text()) | anonymous))


def main(out, scratch):
    os.environ |= {"HF_HUB_CACHE": str(scratch), "HF_HUB_OFFLINE": "1"}
    os.chdir(scratch)
    from tests import servers
    from tests.in_process import stages_in_process

    def pairs(prompt):
        """Words its questions unlike the rules of `augment.varied`, so that they are its own."""
        return servers.next_word_pairs(prompt).replace("What is after", "And after")

    write_models(out / "models", scratch)
    Path("pairs.csv").write_text(PAIRS)
    with servers.endpoint_server() as endpoint, stages_in_process():
        endpoint.script = pairs
        for name in RECIPES:
            write_store(name, out, endpoint)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(sys.argv[1]).resolve(), Path(folder))
