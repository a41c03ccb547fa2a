import json

import pyarrow as pa
import pyarrow.parquet as pq

import lorakiln
from tests.corpora import manifest, write

FIELDS = {"Lang": "de", "year": 2024.0, "tags": ["b", "a"], "draft": False}
KEPT = (("draft", "false"), ("lang", "de"), ("tags", "a"), ("tags", "b"), ("year", "2024"))


def metadata(store):
    return {row.document: row.metadata for row in manifest(store)}


def test_every_format_gives_the_same_metadata(bake, tmp_path, store):
    unfit = {"nested": {"a": 1}, "long": "x" * 300, "none": None, "half": "\udcff"}
    cell = json.dumps(FIELDS).replace('"', '""')
    files = {
        "a.jsonl": json.dumps({"id": "json", "text": "Hi.", "metadata": FIELDS | unfit}),
        "b.csv": f'id,text,metadata,salary\ncsv,Hi.,"{cell}",9\nplain,Hi.,some note,9\n',
        "c.md": "---\nLang: de\nyear: 2024\ntags: [b, a]\ndraft: false\n---\nHi.",
    }
    corpus = write(tmp_path / "c", files)
    pq.write_table(
        pa.table({"id": ["struct"], "text": ["Hi."], "metadata": [FIELDS]}), corpus / "d.parquet"
    )
    pairs = pa.array([[("lang", "de")]], pa.map_(pa.string(), pa.string()))
    pq.write_table(
        pa.table({"id": ["map"], "text": ["Hi."], "metadata": pairs}), corpus / "e.parquet"
    )
    bake(corpus, store, max_passages=0)
    same = dict.fromkeys(("json", "csv", "c.md", "struct"), KEPT)
    assert metadata(store) == same | {"plain": (), "map": (("lang", "de"),)}


def test_new_metadata_costs_no_model_call_and_outlives_a_bad_read(
    bake, tmp_path, store, stages_run
):
    corpus = write(tmp_path / "c", {"t.csv": "id,text,Team\na,Pumps hum at night.,ops\n"})
    bake(corpus, store)
    stages_run.clear()
    report = bake(corpus, store, {"source.metadata_columns": "team"})
    assert (report.documents.changed, stages_run) == (1, [])
    write(corpus, {"t.csv": "id,text,Team\na,Pumps hum at night.,hr\n", "b.txt": "Hi."})
    assert bake(corpus, store, changed=["t.csv"]).documents.changed == 1
    assert lorakiln.Engine(store).search("Pumps", metadata={"team": "ops"}).sources == []
    write(corpus, {"t.csv": 'id,text,Team\na,"Pumps\n'})
    assert bake(corpus, store).documents.failed == 1
    assert metadata(store) == {"a": (("team", "hr"),), "b.txt": ()}
