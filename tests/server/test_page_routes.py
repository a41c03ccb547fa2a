"""The routes that say what a store holds."""

import shutil
import threading
from unittest.mock import Mock

import lorakiln
from lorakiln.objects.folder import Folder
from lorakiln.pipelines.planning import layout
from lorakiln.schemas.records import Augmentation, Pair
from lorakiln.server import limits
from lorakiln.server.page import contents
from lorakiln.store.artefacts import Augmentations, augmentation_name
from lorakiln.store.parts import Parts
from lorakiln.store.store import Store
from tests.corpora import jsonl, manifest, write

ROUTES = ("", "/documents", "/passages?id=bees.md", "/samples")


def pages(server, route, **query):
    start = 0
    while start is not None:
        page = server.http.get(f"/v1/store/{route}", params=query | {"start": start}).json()
        start = page["next"]
        yield page["data"]


def test_they_need_the_key_and_the_pages_own_files_do_not(serve, baked):
    http = serve(baked, key="s3cret").http
    assert {http.get(f"/v1/store{route}").status_code for route in ROUTES} == {401}
    paths = ("main.js", "page.css", "index.html", "..%2Froutes.py")
    assert [http.get(f"/page/{path}").status_code for path in paths] == [200, 200, 404, 404]
    assert "unsafe" not in http.get("/").headers["Content-Security-Policy"]


def test_pages_list_everything_once_and_each_reads_few_parts(
    serve, bake, tmp_path, store, monkeypatch
):
    monkeypatch.setattr(layout, "PART_PASSAGES", 4)
    texts = {f"d/{n} é&?": f"Text {n}." for n in range(40)}
    bake(write(tmp_path / "c", {"t.jsonl": jsonl(**texts)}), store, max_passages=0)
    server, read = serve(store), Mock(wraps=Parts.manifest)
    monkeypatch.setattr(Parts, "manifest", lambda *given: read(*given))
    overview = server.http.get("/v1/store").json()
    assert {"documents": 40, "baked": 0, "question_log": False}.items() <= overview.items()
    assert (server.http.get("/v1/store/samples").json()["data"], read.call_count) == ([], 0)
    next(pages(server, "documents"))
    assert 0 < read.call_count <= contents.PAGE_PARTS < len(Store(store).current().parts)
    for size in (1, 3, 50):
        monkeypatch.setattr(contents, "PAGE_ITEMS", size)
        listed = list(pages(server, "documents"))
        assert all(0 < len(page) <= size for page in listed)
        assert sorted(each["id"] for page in listed for each in page) == sorted(texts)
    passage = {"passage": 1, "position": 0, "title": "", "text": "Text 7.", "baked": False}
    assert list(pages(server, "passages", id="d/7 é&?")) == [[passage]]


def test_a_bad_query_is_named(server):
    queries = ("passages", "passages?id=bee.md", "passages?id=%ff", "documents?start=-1")
    errors = [server.http.get(f"/v1/store/{query}").json()["error"] for query in queries]
    assert [(error["code"], error["param"]) for error in errors] == [
        ("invalid_value", "id"),
        ("document_not_found", "id"),
        ("document_not_found", "id"),
        ("invalid_value", "start"),
    ]
    for start in (99, 10**17):
        assert server.http.get(f"/v1/store/documents?start={start}").json()["data"] == []


def test_samples_are_training_pairs_that_stand_alone_and_find_their_passage(
    serve, baked, monkeypatch
):
    good, probe = Pair("Who keeps bumblebees?", "Zuzu"), Pair("Who keeps fuzzy bumblebees?", "Zuzu")
    poor = ["zuzu fuzzy bumblebees", "Who keeps those fuzzy bumblebees?", "Who sells bumblebees?"]
    pairs = [*(Pair(question, "Zuzu") for question in poor), good]
    monkeypatch.setattr(Augmentations, "read", lambda *_: Augmentation("", "", [], pairs, [probe]))
    assert serve(baked).http.get("/v1/store/samples").json()["data"] == [good.question]


def test_what_is_erased_goes_and_a_store_that_hangs_is_a_503(serve, baked, tmp_path, monkeypatch):
    def shown():
        return " ".join(server.http.get(f"/v1/store{route}").text for route in ROUTES)

    monkeypatch.setattr(limits, "STORE_SECONDS", 1)
    store = shutil.copytree(baked, tmp_path / "store")
    lost = next(row for row in manifest(store) if row.document == "lamp.txt")
    (store / augmentation_name(lost.augmentation_key)).unlink()
    server, back = serve(store), threading.Event()
    with monkeypatch.context() as patch:
        patch.setattr(Folder, "read", lambda *_: back.wait(60) and b"")
        assert server.http.get("/v1/store/samples").json()["error"]["code"] == "store_unavailable"
        assert server.http.get("/v1/store").status_code == 200
    back.set()
    assert "after Zuzu" in shown() and "Buzzing" in shown()
    server.until("snapshot", lorakiln.erase("bees.md", store).snapshot)
    assert "What is after" in shown() and not any(word in shown() for word in ("Zuzu", "Buzzing"))
