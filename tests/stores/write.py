"""Writes a small store that has been through everything. It names its models as the hub would."""

import json
import os
import shutil
import sys
import tempfile
from pathlib import Path

MODELS = Path(__file__).with_name("models")
REVISION = "0" * 40
CORPUS = {
    "lamp.txt": "Mirela paints lamps weekly.",
    "bees.md": "# Buzzing\n\nZuzu keeps fuzzy bumblebees.",
    "rows.jsonl": '{"id": 7, "title": "Seven", "text": "Oskar rows down Hollow Brook."}\n',
    "news/today.txt": "Gales at noon.",
    "poison.txt": "Poison fails every time.",
    "secret.txt": "Quillon hides the key.",
}


def main(store, scratch):
    os.environ |= {"HF_HUB_CACHE": str(scratch), "HF_HUB_OFFLINE": "1"}
    import lorakiln
    from tests import servers
    from tests.corpora import write
    from tests.in_process import stages_in_process

    config = {"augment.model": "scripted", "train.rank": 1, "source.never_bake": "news/"}
    for role in ("base", "embed"):
        shutil.copytree(MODELS / role, scratch / f"models--example--{role}/snapshots" / REVISION)
        config |= {f"{role}.model": f"example/{role}", f"{role}.revision": REVISION}
    with servers.endpoint_server() as endpoint, stages_in_process():
        endpoint.script = lambda p: (400, {}) if "Poison" in p else servers.next_word_pairs(p)
        for lamp in ("One lamp.", "Two lamps.", "Mirela trims lamps nightly.", CORPUS["lamp.txt"]):
            corpus = write(scratch / "corpus", CORPUS | {"lamp.txt": lamp})
            lorakiln.bake(corpus, store, config | {"augment.endpoint": endpoint.url})
    lorakiln.gc(store, 2)
    lorakiln.erase("secret.txt", store)
    for lease in store.glob("lease/*"):
        anonymous = {"host": "example", "machine": None, "pid": 1}
        lease.write_text(json.dumps(json.loads(lease.read_text()) | anonymous))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(sys.argv[1]), Path(folder))
