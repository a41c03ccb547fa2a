import boto3
import numpy as np
import pytest

import lorakiln
from lorakiln import IncompleteError, InputError, RefusedError
from lorakiln.answering.snapshot import SnapshotView
from lorakiln.store.store import Store
from tests.corpora import DOCUMENTS, contents, manifest, names, texts, write

OTHERS = {"bees.md", "boats/ferry.txt"}


def test_nothing_of_any_version_stays_and_every_snapshot_still_opens(bake, corpus, location):
    bake(corpus, location)
    store = Store(location)
    vector = store.parts.embeddings(store.current().parts[0].embeddings)[1][-1][0]
    bake(write(corpus, {"lamp.txt": "Mirela paints lamps."}), location)
    bake(corpus, location, {"augment.temperature": 0.5}, allow_retrain=True)
    with pytest.raises(RefusedError, match="gate"):  # work that no snapshot names
        bake(write(corpus, {"lamp.txt": "Mirela sells lamps.", "n.txt": "New."}), location, gate=1)
    adapters = [name for name in names(location) if name.startswith("adapters/")]

    report = lorakiln.erase("lamp.txt", location)
    assert (report.snapshot, report.snapshots, report.warnings) == (4, 3, [])
    everything = contents(location)
    assert not any(trace in everything for trace in ("Mirela", "lamp.txt", str(float(vector[0]))))
    assert "'mirela'" not in everything
    assert "'zuzu'" in everything
    assert not any(np.asarray(vector).tobytes() in store.files.read(n) for n in names(location))
    assert len([name for name in adapters if name not in names(location)]) == 4
    for number in range(1, 5):
        hits = SnapshotView(location, snapshot=number).retriever.find("Mirela", 9).hits
        assert {hit.passage.document for hit in hits} == OTHERS
    assert bake(corpus, location).passages.trained == 0  # n.txt's adapter was kept

    lorakiln.rollback(location, 1)
    assert (texts(location).keys(), lorakiln.verify(location).problems) == (OTHERS, [])
    assert lorakiln.erase("lamp.txt", location).files <= 1
    assert lorakiln.erase("bees.md", location).snapshots == 6
    lorakiln.rollback(location, 2)
    assert list(texts(location)) == ["boats/ferry.txt"]


def test_it_comes_back_under_no_name_until_that_is_undone(bake, corpus, store, caplog):
    bake(corpus, store)
    lorakiln.erase("lamp.txt", store)
    assert not bake(corpus, store).committed
    assert "skipped lamp.txt: it was erased" in caplog.text
    write(corpus, {"lamp.txt": "Mirela, edited.", "copy.txt": DOCUMENTS["lamp.txt"]})
    assert not bake(corpus, store, changed=["lamp.txt", "copy.txt"]).committed
    lorakiln.erase("lamp.txt", store, undo=True)
    assert bake(corpus, store).passages.trained == 2


def test_it_goes_under_its_former_names_too(bake, corpus, store):
    bake(corpus, store)
    (corpus / "lamp.txt").rename(corpus / "light.txt")
    bake(corpus, store)
    assert lorakiln.erase("light.txt", store).documents == ["lamp.txt", "light.txt"]
    assert "Mirela" not in contents(store)


def test_what_another_document_shares_stays(bake, corpus, store):
    bake(write(corpus, {"twin.txt": DOCUMENTS["lamp.txt"]}), store)
    with pytest.raises(IncompleteError, match=r"twin\.txt has a passage of it"):
        lorakiln.erase("lamp.txt", store)
    assert not bake(corpus, store).committed
    assert all(row.adapter for row in manifest(store))
    assert lorakiln.verify(store).problems == []
    lorakiln.erase("twin.txt", store)
    assert "Mirela" not in contents(store)


def test_the_last_document_can_go(bake, corpus, store):
    bake(corpus / "lamp.txt", store)
    lorakiln.erase("lamp.txt", store)
    assert (lorakiln.Engine(store).search("Who?").sources, lorakiln.verify(store).problems) == (
        [],
        [],
    )


def test_a_mistyped_id_is_an_error(bake, corpus, store):
    bake(corpus, store)
    with pytest.raises(InputError, match=r"did you mean 'lamp\.txt'"):
        lorakiln.erase("lamps.txt", store)
    assert Store(store).current().number == 1


def test_a_store_whose_revisions_are_damaged_is_repaired_without_its_history(bake, corpus, store):
    bake(corpus, store)
    lorakiln.erase("lamp.txt", store)
    next(store.glob("revisions/*")).write_text("rot")
    assert len(lorakiln.verify(store).problems) == 1
    bake(corpus, store)
    assert (lorakiln.verify(store).problems, lorakiln.gc(store, 9).oldest) == ([], 3)


def test_a_bucket_that_keeps_versions_is_named(bake, corpus, bucket):
    client = boto3.client("s3")
    client.create_bucket(Bucket="versioned")
    client.put_bucket_versioning(Bucket="versioned", VersioningConfiguration={"Status": "Enabled"})
    bake(corpus, "s3://versioned/store")
    with pytest.raises(IncompleteError, match="keeps versions"):
        lorakiln.erase("lamp.txt", uri := "s3://versioned/store")
    (warning,) = lorakiln.erase("lamp.txt", uri, leave=[uri]).warnings
    assert "keeps versions" in warning


def test_a_table_that_cannot_be_searched_is_named_until_it_is_gone(bake, corpus, store):
    bake(corpus / "bees.md", store, max_passages=0)
    table = Store(store).current().parts[0].passages.uri
    bake(write(corpus, {"bees.md": "Zuzu sells honey."}), store, max_passages=0)
    (store / table).write_text("rot")
    for _ in range(2):
        with pytest.raises(IncompleteError, match=f"{table} is damaged"):
            lorakiln.erase("lamp.txt", store)
    lorakiln.gc(store, 1)
    assert lorakiln.erase("lamp.txt", store).remains == []
