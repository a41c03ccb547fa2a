"""Two tenants in one store, each with a key, and what no reply to one may tell of the other."""

import json
import re
import shutil
from contextlib import ExitStack
from typing import get_args
from unittest.mock import Mock

import pytest
import yaml
from fastapi import FastAPI
from fastapi.routing import iter_route_contexts

import lorakiln
from lorakiln.answering.snapshot import SnapshotView
from lorakiln.experiments import query_encoder
from lorakiln.fleet.catalog import export_catalog
from lorakiln.pipelines.planning import layout
from lorakiln.pipelines.ray import train
from lorakiln.question_log import writer
from lorakiln.retrieval.retriever import Retriever
from lorakiln.schemas.asking import Mode
from lorakiln.schemas.errors import UnavailableError
from lorakiln.schemas.snapshot import ADAPTER_NAME
from lorakiln.server import app
from lorakiln.server.page import contents
from lorakiln.store.artefacts import Adapters
from lorakiln.workers.warmup import train_warmup
from tests import logs
from tests.corpora import manifest, questions_file, write
from tests.fleet.stand_in import stand_in
from tests.in_process import stages_in_process
from tests.server.conftest import served

KEYS = [
    {"name": "ash", "key": "key-of-ash", "documents": ["ash/*"]},
    {"name": "oak", "key": "key-of-oak", "metadata": {"tenant": "oak"}},
    {"name": "all", "key": "key-of-all"},
]
OTHER = {"ash": "oak", "oak": "ash"}
OWN = {
    "ash": ("Mirela", "trims", "lanterns", "Brindlemoor", "1904", "crimson", "paraffin", "shelf"),
    "oak": ("Zuzu", "keeps", "bumblebees", "Quarrington", "1911", "turquoise", "beeswax", "meadow"),
}
"""Holds the words that only one tenant has."""
COPIED = "Oskar rows quickly down Hollow Brook."
HOP = "Where was the builder of the ferry born?"
FITTING = {"train.passes": 60, "train.rank": 16, "train.learning_rate": 0.02}
PUBLIC = {"/", "/page/{name}", "/healthz", "/readyz"}


def documents(tenant):
    name, verb, thing, town, year, _, _, label = OWN[tenant]
    texts = {
        f"{thing}.md": f"# {thing}\n\n{name} {verb} {thing}.",
        "copy.md": COPIED,
        "tower.md": f"The tower opened {year}.",
        "ferry.md": f"The ferry builder {name} works here.",
        f"{name}.md": f"# {name}\n\n{name} was born {town}.",
    }
    front = f"---\ntenant: {tenant}\n{label}: yes\n---\n"
    return {f"{tenant}/{id}": front + text for id, text in texts.items()}


def questions(tenant):
    """Returns questions that lead to the tenant's passages, correction and own pair."""
    name, _, thing, town, *_ = OWN[tenant]
    typo = f"{thing[:3]}{thing[4]}{thing[3]}{thing[5:]}"
    return [f"What is after {name}?", f"Who has {typo}?", f"Is {town} far?", f"What fuels {name}?"]


def chats(tenant):
    common = ["What is after Oskar?", "When was the tower opened?", HOP, "What colour is it all?"]
    asked = [*common, "Thanks!", *questions(tenant)[:1], *questions(OTHER[tenant])]
    yield from ([{"role": "user", "content": each}] for each in asked)
    turns = ("user", questions(OTHER[tenant])[0]), ("assistant", "Well."), ("user", "Where is she?")
    yield [{"role": role, "content": text} for role, text in turns]


def filters(tenant):
    other = OTHER[tenant]
    widening = [{"documents": ["*"]}, {"documents": [f"{other}/*", f"{other}/copy.md"]}]
    labels = {"tenant": [other, tenant]}, {"tenant": other}, {OWN[other][-1]: "yes"}
    return [{}, *widening, *({"metadata": each} for each in labels)]


def calls(tenant):
    """Returns for each route what the tenant sends to it. A new route must get a line here."""
    other, asked = OTHER[tenant], [chat[-1]["content"] for chat in chats(tenant)]
    short = {"k": 5, "max_tokens": 12}
    ids = [*documents(tenant), *documents(other), f"{other}/tower"]
    sent = {
        "POST /v1/chat/completions": [
            {"model": f"lorakiln/{mode}", "messages": chat, **short}
            for mode in get_args(Mode)
            for chat in chats(tenant)
            if mode in ("auto", "parametric") or chat[0]["content"] in (HOP, *questions(other)[:1])
        ],
        "POST /v1/completions": [
            {"model": "lorakiln", "prompt": asked[:4], "citations_in_text": True},
            *({"model": "lorakiln", "prompt": asked[6], "filter": f} for f in filters(tenant)),
        ],
        "POST /v1/responses": [
            {"model": "lorakiln", "input": asked[6], "stream": True},
            {"model": "lorakiln", "input": "And?", "previous_response_id": f"resp_{'0' * 32}"},
        ],
        "POST /v1/search": [
            {"query": each, "k": 20, "filter": filter}
            for each in (COPIED, *questions(other)[:2], f"tower {OWN[other][2]}")
            for filter in filters(tenant)
        ],
        "POST /v1/feedback": [{"id": f"cmpl-{'0' * 32}", "rating": "up"}],
        "GET /v1/store/documents": [{"start": p << 32 | n} for p in range(5) for n in range(4)],
        "GET /v1/store/passages": [{"id": id} for id in ids],
    }
    plain = ("/v1/store", "/v1/store/samples", "/v1/models", "/v1/models/{id:path}", "/metrics")
    return sent | {f"GET {path}": [{}] for path in (*plain, *PUBLIC)}


def call(server, key, route, given=None):
    method, path = route.replace("{id:path}", "lorakiln").replace("{name}", "main.js").split()
    sent = {"params" if method == "GET" else "json": given}
    headers = {"Authorization": f"Bearer key-of-{key}"} if key else {}
    return server.http.request(method, path, headers=headers, **sent)


def ask(server, key, question, mode="auto", **options):
    body = {"model": f"lorakiln/{mode}", "prompt": question, "max_tokens": 12} | options
    return call(server, key, "POST /v1/completions", body).json()


def said(reply):
    return reply["choices"][0]["text"]


def search(server, key, query, **filter):
    return call(server, key, "POST /v1/search", {"query": query, "k": 20, "filter": filter}).json()


def words(text):
    return set(re.findall(r"[^\W_]+", text.lower()))


def comparable(text):
    """Leaves out what differs between any two stores: ids, times, and the store's own place."""
    text = re.sub(r'(created|created_at|snapshot)"?:? ?\d+', "", text)
    text = re.sub(r"(cmpl-|resp_|msg_|\"version\":\")[0-9a-f]{32}", "", text)
    text = re.sub(r'"[^"]*/adapters/', "", text)
    text = re.sub(ADAPTER_NAME, "a name", text)  # an adapter that was trained twice has two
    return re.sub(r"\d\.\d{5,}(e-\d+)?", lambda number: f"{float(number[0]):.4f}", text)


@pytest.fixture(scope="module")
def keys(tmp_path_factory):
    return str(write(tmp_path_factory.mktemp("keys"), {"k.yaml": yaml.dump(KEYS)}) / "k.yaml")


@pytest.fixture(scope="module")
def stores(config, tmp_path_factory):
    """Has a store of both tenants, and for each a copy from which the other was removed."""
    folder = tmp_path_factory.mktemp("tenants")

    def bake(store, *tenants):
        files = {id: text for each in tenants for id, text in documents(each).items()}
        pairs = (f"{questions(t)[3]},{OWN[t][6]},{t}/ferry.md\n" for t in tenants)
        write(folder, {"pairs.csv": "question,answer,document\n" + "".join(pairs)})
        own = {"ask.min_adapter_confidence": 0.6}
        corpus = write(folder / "corpus", files)
        given = {"pairs": folder / "pairs.csv", "allow_mass_delete": True}
        lorakiln.bake(corpus, folder / store, [config, FITTING, own], **given)
        shutil.rmtree(corpus)

    def correct(store, tenant):
        answer, document = OWN[tenant][5], f"{tenant}/tower.md"
        lorakiln.correct("What colour is it all?", answer, folder / store, document=document)

    with stages_in_process(), pytest.MonkeyPatch.context() as patch:
        patch.setattr(layout, "PART_PASSAGES", 4)
        bake("all", *OWN)
        for tenant in OWN:
            shutil.copytree(folder / "all", folder / tenant)
            bake(tenant, tenant)
            correct(tenant, tenant)
        for tenant in OWN:
            correct("all", tenant)
        lorakiln.correct("Thanks!", "Ask Zuzu or Mirela.", folder / "all")
    return folder


@pytest.fixture(scope="module")
def both(stores, keys):
    made = []
    with pytest.MonkeyPatch.context() as patch, ExitStack() as stack:
        patch.setattr(app, "FastAPI", lambda **given: made.append(FastAPI(**given)) or made[-1])
        patch.setattr(writer, "FLUSH_SECONDS", 0.05)
        options = {"keys_file": keys, "question_log": str(stores / "log")}
        server = stack.enter_context(served(stores / "all", **options))
        server.routes = list(iter_route_contexts(made[0].routes))
        yield server


def test_every_route_is_tried_here_and_needs_a_key_unless_it_is_public(both):
    routes = {f"{m} {r.path}" for r in both.routes for m in (r.methods or {"ANY"}) - {"HEAD"}}
    assert routes == calls("ash").keys()
    is_open = {route for route in routes if call(both, None, route).status_code != 401}
    assert is_open == {f"GET {path}" for path in PUBLIC}


@pytest.mark.parametrize("tenant", OWN)
def test_no_reply_has_a_word_of_the_other_tenant_or_would_differ_without_it(
    both, stores, keys, serve, tenant, tmp_path, monkeypatch
):
    monkeypatch.setattr(contents, "PAGE_ITEMS", 1)
    alone = serve(stores / tenant, keys_file=keys, question_log=str(tmp_path))
    foreign, seen = words(" ".join([OTHER[tenant], *OWN[OTHER[tenant]]])), set()
    for route, each in calls(tenant).items():
        for given in each:
            reply = call(both, tenant, route, given).text
            assert words(reply) & foreign <= words(json.dumps(given)), (route, given)
            assert comparable(reply) == comparable(call(alone, tenant, route, given).text)
            seen |= words(reply)
    assert words(" ".join(OWN[tenant][:6])) <= seen


def test_the_same_questions_do_lead_to_the_other_tenant_without_a_scope(both):
    after, typo, _, own_pair = questions("oak")
    assert "bumblebees" in str(ask(both, "all", after)["sources"])
    assert said(ask(both, "all", own_pair)) == "beeswax"
    assert ask(both, "all", typo)["standalone_question"] == "Who has bumblebees?"
    assert ask(both, "all", "When was the tower opened?")["disagreement"]
    assert "Zuzu" in said(ask(both, "all", "Thanks!"))
    assert said(ask(both, "all", "What colour is it all?")) in ("crimson", "turquoise")


def test_a_key_gets_its_own_adapters_corrections_and_hops_and_can_narrow_its_scope(both):
    for tenant, (name, _, _, town, year, colour, fuel, _) in OWN.items():
        either_copy = {"documents": ["*/copy.md"]}  # a random embedder may rank another first
        copied = ask(both, tenant, "What is after Oskar?", "parametric", filter=either_copy)
        used = [each["document"] for each in copied["sources"] if each["route"] == "adapter"]
        assert (said(copied), used) == ("rows", [f"{tenant}/copy.md"])
        asked = "When was the tower opened?", "What colour is it all?", f"What fuels {name}?"
        assert [said(ask(both, tenant, each)) for each in asked] == [year, colour, fuel]
        hopped = ask(both, tenant, HOP, "iterative")
        assert len(hopped["hops"]) > 1 and town in str(hopped["sources"])
        found = search(both, tenant, COPIED, documents=["*/tower.md"])["sources"]
        assert [each["document"] for each in found] == [f"{tenant}/tower.md"]
        assert call(both, tenant, "GET /v1/store").json()["documents"] == 5
        assert call(both, tenant, "GET /v1/store/samples").json()["data"]


def test_anothers_document_is_refused_as_one_that_does_not_exist(both):
    ids = "oak/tower.md", "elm/tower.md"
    one, other = (call(both, "ash", "GET /v1/store/passages", {"id": id}) for id in ids)
    assert (one.status_code, one.text.replace("oak", "elm")) == (404, other.text)


def test_metrics_and_the_causes_of_failures_need_a_key_without_a_scope(both, monkeypatch):
    assert [call(both, key, "GET /metrics").status_code for key in ("ash", "all")] == [403, 200]
    monkeypatch.setattr(Retriever, "find", Mock(side_effect=UnavailableError("oak/tower.md")))
    scoped, whole = (search(both, key, "tower")["error"] for key in ("ash", "all"))
    assert scoped["code"] == whole["code"] == "store_unavailable"
    assert ["oak" in each["message"] for each in (scoped, whole)] == [False, True]


def test_the_log_has_each_keys_name_and_a_key_rates_only_its_own_answers(both, stores):
    def rate(key, id):
        return call(both, key, "POST /v1/feedback", {"id": id, "rating": "down"}).status_code

    def logged():
        return [(r["kind"], r["key_name"]) for r in logs.rows(stores / "log") if r["id"] == id]

    id = ask(both, "ash", "What is after Oskar?")["id"]
    assert [rate(key, id) for key in ("oak", "ash", "all")] == [404, 200, 200]
    assert rate("ash", f"{id}-1") == 200
    logs.until(lambda: len(logged()) == 3)
    assert logged() == [("answer", "ash"), ("feedback", "ash"), ("feedback", "all")]
    assert "key-of" not in str(logs.rows(stores / "log"))


@pytest.fixture
def pair(tmp_path):
    """Is a corpus of one document for each tenant, of two passages: its own, and one in common."""
    long = " on the quay each morning before the boats go out."
    text = f"## Work\n\n{{}} {{}} {{}}{long}\n\n## Boats\n\n{COPIED[:-1]}{long}"
    return write(tmp_path / "c", {f"{t}/a.md": text.format(*OWN[t][:3]) for t in OWN})


@pytest.fixture
def adapters_read(monkeypatch):
    names, read = [], Adapters.read
    monkeypatch.setattr(Adapters, "read", lambda self, f: names.append(f.uri) or read(self, f))
    return names


def with_adapters(server, key):
    """Returns the first words of the passages for which a search names an adapter."""
    found = search(server, key, "Mirela Oskar")["sources"]
    named = [s for s in found if any(s[field] for field in s if field.startswith("adapter_"))]
    assert call(server, key, "GET /v1/store").json()["baked"] >= len(named)
    return {each["text"].split()[0] for each in named}


@pytest.mark.parametrize(
    ("scope", "imports", "usable"),
    [
        ("passage", False, {"Mirela", "Oskar"}),
        ("document", False, {"Mirela", "Oskar"}),
        ("corpus", False, set()),
        ("passage", True, {"Mirela"}),
        ("document", True, set()),
    ],
)
def test_an_adapter_that_learned_from_outside_a_scope_is_neither_named_nor_used(
    serve, bake, pair, store, keys, tmp_path, adapters_read, scope, imports, usable
):
    row = {"document": "oak/a.md", "position": 1, "question": "Who rows?", "answer": "Zuzu"}
    file = write(tmp_path, {"pairs.jsonl": json.dumps(row)}) / "pairs.jsonl"
    settings = {"train.scope": scope, "chunking.words": 10}
    bake(pair, store, settings, augmentations=file if imports else None)
    server = serve(store, keys_file=keys)
    assert with_adapters(server, "all") == {"Mirela", "Oskar", "Zuzu"}
    assert with_adapters(server, "ash") == usable
    assert call(server, "ash", "GET /v1/store").json()["baked"] == len(usable)
    assert "Who rows?" not in call(server, "ash", "GET /v1/store/samples").text
    adapters_read.clear()
    replies = [ask(server, "ash", "Who rows Hollow Brook?", mode) for mode in get_args(Mode)]
    rows = [r for r in manifest(store) if r.document == "ash/a.md"][: len(usable)]
    assert set(adapters_read) == {row.adapter.file.uri for row in rows}
    assert (replies[1]["sources"][0]["reason"] == "withheld") == ("Oskar" not in usable)


@pytest.mark.parametrize(("scope", "is_usable"), [("document", True), ("corpus", False)])
def test_vllm_is_asked_only_for_a_keys_own_adapters(
    serve, bake, pair, store, keys, tmp_path, scope, is_usable
):
    def names_sent(key):
        before = len(vllm.adapted())
        ask(server, key, "What is after Zuzu?", "parametric")
        return {each["model"] for each in vllm.adapted()[before:]}

    bake(pair, store, {"train.scope": scope})
    export_catalog(view := SnapshotView(store), tmp_path / "catalog")
    own = view.snapshot.adapter_name(view.catalog.document("ash/a.md")[0].adapter.file)
    with stand_in(tmp_path / "catalog") as vllm:
        server = serve(store, keys_file=keys, config={"ask.adapter_endpoint": vllm.url})
        assert names_sent("all")
        assert names_sent("ash") == ({own} if is_usable else set())


def test_a_warm_up_and_all_that_builds_on_it_are_only_for_keys_without_a_scope(
    serve, bake, config, pair, store, keys, tmp_path, monkeypatch, adapters_read, caplog
):
    question = "Is it a lamp?"
    bake(pair, store)
    unwarmed = (
        lorakiln.Engine(store, precision="float32")
        .ask(question, "closed-book", max_tokens=12)
        .answer
    )
    monkeypatch.setattr(train, "run_warmup", lambda task, *_: train_warmup(task) or 1)
    examples = questions_file(tmp_path, [(question, "Zuzu", "oak/a.md")])
    lorakiln.warmup(examples, store, [config, {"warmup.passes": 80, "warmup.learning_rate": 0.02}])
    bake(pair, store, allow_retrain=True)
    lorakiln.correct("What colour?", "crimson", store, document="ash/a.md")
    server = serve(store, keys_file=keys)
    assert "keys with a scope get no adapter" in caplog.text
    adapters_read.clear()
    replies = [said(ask(server, key, question, "closed-book")) for key in ("ash", "all", "ash")]
    assert replies == [unwarmed, "Zuzu", unwarmed]
    corrected = ask(server, "ash", "What colour?")
    assert (said(corrected), corrected["sources"][0]["adapter_uri"]) == ("crimson", None)
    assert (with_adapters(server, "ash"), adapters_read) == (set(), [])


def test_a_tuned_retriever_is_only_for_keys_without_a_scope(
    serve, stores, keys, store, monkeypatch
):
    def scores(server):
        return [[s["score"] for s in search(server, key, HOP)["sources"]] for key in ("ash", "all")]

    shutil.copytree(stores / "all", store)
    before = scores(serve(store, keys_file=keys))
    monkeypatch.setattr(query_encoder, "LEARNING_RATE", 0.02)
    monkeypatch.setitem(lorakiln.tune_retriever.__globals__, "_check", lambda *_: None)
    assert lorakiln.tune_retriever(store, limit=8).committed
    after = scores(serve(store, keys_file=keys))
    assert (after[0] == before[0], after[1] == before[1]) == (True, False)


def test_a_document_that_goes_to_another_tenant_leaves_its_outdated_correction_behind(
    serve, bake, tmp_path, store, keys
):
    def give_to(tenant, text):
        corpus = write(tmp_path / "c", {"7.md": f"---\ntenant: {tenant}\n---\n{text}"})
        number = bake(corpus, store, max_passages=0).snapshot
        return lambda: call(server, None, "GET /healthz").json()["snapshot"] == number

    give_to("ash", "Mirela trims lanterns.")
    lorakiln.correct("What colour?", "crimson", store, document="7.md")
    server = serve(store, keys_file=keys)
    assert search(server, "oak", "lanterns")["sources"] == []
    assert call(server, "oak", "GET /v1/store/documents").json()["data"] == []
    logs.until(give_to("oak", "Zuzu keeps bumblebees."))
    assert [each["document"] for each in search(server, "oak", "bees")["sources"]] == ["7.md"]
    replies = [json.dumps(ask(server, key, "What colour?")) for key in ("oak", "all")]
    assert ["crimson" in each for each in replies] == [False, True]
