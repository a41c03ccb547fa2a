"""The file of `--keys`: what it may hold, and what a change to it does."""

import pytest

from lorakiln.cli.main import run
from lorakiln.retrieval.filtering import Filter
from lorakiln.schemas.errors import ConfigError
from lorakiln.server import keys
from lorakiln.server.keys import Key, Keyring

ENTRY = "- name: ash\n  key: s3cret\n"
SCOPED = f"{ENTRY}  documents: [bees.md]\n"


@pytest.fixture
def file(tmp_path, monkeypatch):
    monkeypatch.setattr(keys, "SETTLE_SECONDS", 0)
    return tmp_path / "keys.yaml"


def test_values_are_text_as_written_and_an_empty_list_admits_nothing(file):
    file.write_bytes(
        "\ufeff- {name: Ash Ltd, key: 0123, documents: a/*, metadata: {Floor: [010, no]}}\r\n"
        "- {name: idle, key: clé, documents: []}\r\n- {name: all, key: k}\r\n".encode()
    )
    ring = Keyring("single", str(file))
    assert [ring.find(each.encode()) for each in ("0123", "clé", "k", "single", "83", "")] == [
        Key("Ash Ltd", Filter(("a/*",), (("floor", ("010", "no")),))),
        Key("idle", Filter(())),
        Key("all"),
        Key("LORAKILN_API_KEY"),
        None,
        None,
    ]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (None, "No such file"),
        ("# none yet\n", "has no keys"),
        ("[]", "has no keys"),
        ("ash: s3cret", "must be a list"),
        ("- s3cret", "entry 1, line 1: an entry must have fields"),
        ("- s3cret: ash", "unknown field; there are name, key"),
        ("- {name: ash, key:s3cret}", "unknown field"),
        ("- name: ash\n   key:s3cret", "entry 1, line 1: `key` needs a value"),
        ("- name: ash\n   key s3cret", "entry 1, line 1: `key` needs a value"),
        ("- name: s3cret\n  key: s3cret", "not the key"),
        ("- name: ash\n  key: *s3cret", "not valid YAML in UTF-8 at line 2, column 8"),
        ("- name: ash\n  key: null", "`key` needs a value"),
        ("- name: ash\n  key: ' '", "`key` needs a value"),
        ("- name: ash\n  key: [s3cret]", "`key` takes text"),
        ("- key: s3cret", "`name` needs a value"),
        (ENTRY + "  document: [a]", r"entry 1 \(ash\), line 1: line 3 .* mean `documents`"),
        (ENTRY + "  filter: {documents: [a]}", "unknown field"),
        (ENTRY + "   documents:[a]", "`key` must be one word"),
        (ENTRY + "- documents: [a]", "entry 2, line 3: `name` needs a value"),
        (ENTRY + "documents: [a]", "not valid YAML"),
        (ENTRY + "---\n" + ENTRY, "not valid YAML"),
        (ENTRY + "  documents:", "`documents` needs a value"),
        (ENTRY + f"  documents: {'a*' * 600}", "up to 1024 characters"),
        (ENTRY + "  metadata:\n  tenant: ash", "unknown field"),
        (ENTRY + "  metadata: {}", "`metadata` must have fields"),
        (ENTRY + "  metadata: tenant=ash", "`metadata` must have fields"),
        (ENTRY + "  metadata: {tenant: }", "needs a value"),
        (SCOPED + "  name: oak\n  key: other\n  documents: '*'", "line 4 repeats a field"),
        (SCOPED + "- {name: oak, key: s3cret}", r"entry 2 \(oak\).* also that of ash"),
        (SCOPED + "- {name: ash, key: other}", "named ash too"),
        ("- {name: ash, key: single, documents: a}", "also that of LORAKILN_API_KEY"),
    ],
    ids=lambda value: str(value)[-30:].replace("s3cret", "KEY"),
)
def test_a_faulty_file_is_refused_by_its_place_and_without_its_keys(file, text, cause):
    if text is not None:
        file.write_text(text)
    with pytest.raises(ConfigError, match=cause) as refusal:
        Keyring("single", str(file))
    assert str(file) in str(refusal.value) and "s3cret" not in str(refusal.value)


@pytest.mark.parametrize("name", ["", "missing.yaml"])
def test_serve_does_not_start_without_its_file(baked, capsys, name):
    assert run(["serve", "--store", str(baked), "--port", "0", "--keys", name]) == 2
    assert f"can't read the keys in {name!r}" in capsys.readouterr().err


def test_a_change_holds_from_the_next_request_and_no_fault_opens_the_server(
    serve, baked, file, caplog
):
    def get(key, path="/v1/store"):
        return server.http.get(path, headers={"Authorization": f"Bearer {key}"} if key else {})

    def state():
        counts = [get(key).json().get("documents") for key in ("s3cret", "n3w", "single", None)]
        return counts, "lorakiln_keys_up 1" in get("single", "/metrics").text

    file.write_text(SCOPED)
    server = serve(baked, key="single", keys_file=str(file))
    assert state() == ([1, None, 4, None], True)
    version = get("s3cret").json()["version"]
    file.write_text(SCOPED.replace("bees.md", "lamp.txt"))
    assert get("s3cret").json()["version"] != version  # or the page would keep its list
    file.write_text("- {name: ash, key: n3w, documents: '*.md'}")
    assert state() == ([None, 2, 4, None], True)
    for spoil in (lambda: file.write_text("- {name: ash, key: n3w, docs: a}"), file.unlink):
        caplog.clear()
        spoil()
        assert state() == ([None, 2, 4, None], False)
        (message,) = caplog.messages
        assert str(file) in message and "n3w" not in message
    file.write_text("")
    assert state() == ([None, None, 4, None], True)


def test_a_server_whose_file_was_emptied_admits_nobody(serve, baked, file):
    file.write_text(ENTRY)
    http = serve(baked, keys_file=str(file)).http
    file.write_text("")
    headers = ({}, {"Authorization": "Bearer"}, {"Authorization": "Bearer s3cret"})
    assert {http.get("/v1/store", headers=each).status_code for each in headers} == {401}


def test_it_follows_the_links_that_kubernetes_swaps(file, tmp_path):
    def publish(folder, text):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / file.name).write_text(text)
        (tmp_path / "..data_tmp").symlink_to(folder)
        (tmp_path / "..data_tmp").replace(tmp_path / "..data")

    publish("..1", SCOPED)
    file.symlink_to(f"..data/{file.name}")
    ring = Keyring(None, str(file))
    publish("..2", SCOPED.replace("s3cret", "s4cret"))
    assert (ring.find(b"s3cret"), ring.find(b"s4cret").name) == (None, "ash")


def test_half_of_an_entry_is_not_taken_while_the_rest_is_being_written(file, monkeypatch):
    file.write_text(SCOPED)
    ring = Keyring(None, str(file))
    file.write_text(ENTRY)
    monkeypatch.setattr(keys, "time", type("", (), {"sleep": lambda _: file.write_text(SCOPED)}))
    assert ring.find(b"s3cret").scope == Filter(("bees.md",))
