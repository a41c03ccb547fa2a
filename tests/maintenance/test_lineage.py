"""An erase follows a document through its versions, spares all others, and names what it can't."""

import json
from dataclasses import astuple

import pytest

import lorakiln
from lorakiln import RefusedError
from lorakiln.cli.main import run
from lorakiln.corpus.shingles import Shingles
from lorakiln.schemas.keys import digest
from lorakiln.store.store import Store
from tests.corpora import DOCUMENTS, contents, jsonl, sentences, texts, write

NOTE = "Orla Finch keeps the key of the boathouse under the zinc bucket by the north door."
LONG = " ".join([*sentences(12), NOTE, *sentences(12, seed=1)])
FORM = "The locker {} on the upper floor is let to {} until the end of the sailing season."
LOCKERS = {12: "Orla Finch", 13: "Pia Marsh", 14: "Tam Reed", 15: "Ivo Stone"}
ROWS = [FORM.format(*each) for each in LOCKERS.items()]


def table(*rows):
    return "".join(json.dumps({"text": row}) + "\n" for row in rows)


@pytest.fixture
def step(bake, corpus, store, monkeypatch):
    """Writes the files, deletes those that are None, and bakes without training."""

    def step(files=(), into=store, **options):
        for name in (name for name, text in dict(files).items() if text is None):
            (corpus / name).unlink()
        write(corpus, {name: text for name, text in dict(files).items() if text})
        return bake(corpus, into, **{"max_passages": 0, "allow_mass_delete": True} | options)

    return step


def id_of(store, word):
    (id,) = (id for id, text in texts(store).items() if word in text)
    return id


def remains(document, store, **options):
    with pytest.raises(RefusedError) as raised:
        lorakiln.erase(document, store, **options)
    return [each.name for each in raised.value.report.remains]


def assert_gone(store, *words):
    everything = contents(store).lower()
    assert [word for word in words if word.lower() in everything] == []
    assert lorakiln.verify(store).problems == []


@pytest.mark.parametrize("id", ["a.txt", "c.txt"])
def test_it_is_followed_through_renames_with_edits_from_either_end(step, location, id):
    step({"a.txt": LONG}, location)
    step({"a.txt": None, "b.txt": f"{LONG} It was checked in Leith."}, location, max_passages=1)
    step({"b.txt": None, "c.txt": LONG.replace("north", "south")}, location)
    assert lorakiln.erase(id, location).documents == ["a.txt", "b.txt", "c.txt"]
    assert not step(into=location).committed
    lorakiln.rollback(location, 1)
    assert texts(location).keys() == DOCUMENTS.keys()
    assert_gone(location, "Orla", "zinc", "Leith", "a.txt", "c.txt")
    lorakiln.erase("c.txt", location, undo=True)
    assert step(into=location).documents.added == 1


@pytest.mark.parametrize("which", [0, -1])
def test_a_row_without_an_id_is_followed_through_edits_and_tables(step, store, which):
    edits = [ROWS[0], ROWS[0][:-1], ROWS[0].replace("upper", "lower"), f"{ROWS[0]} Paid."]
    ids = []
    for n, row in enumerate(edits):
        moved = {"t.jsonl": table(*ROWS[1:]), "u.jsonl": table(row)}
        step(moved if n == 3 else {"t.jsonl": table(row, *ROWS[1:])})
        ids.append(id_of(store, "Orla"))
    assert lorakiln.erase(ids[which], store).documents == sorted(ids)
    step()
    assert_gone(store, "Orla")
    assert set(ROWS[1:]) < set(texts(store).values())


@pytest.mark.parametrize(
    ("text", "again"),
    [
        (NOTE, NOTE.upper().replace(".", "!")),
        (NOTE, NOTE.replace("zinc", "tin")),
        (NOTE, f"Note. {NOTE} Ask Pia first."),
        ("Orla mends nets daily.", "Orla mends the nets daily."),
        ("Orla mends nets daily.", "Orla mends nets daily. She is quick about it."),
        (LONG, LONG.replace("north door", "Hollow Gate")[200:]),
        (ROWS[0], ROWS[0].replace("12", "21")),
    ],
    ids=["case", "word", "longer", "tiny", "tiny and longer", "long", "number"],
)
def test_it_stays_out_when_it_returns_renamed_and_edited(step, store, text, again):
    step({"a.txt": text, "t.jsonl": table(*ROWS[1:])})
    lorakiln.erase("a.txt", store)
    lorakiln.gc(store, 1)
    step({"a.txt": None, "b.txt": again})
    step({"b.txt": None, "u.jsonl": table(again)})
    step({"u.jsonl": None, "bees.md": again})
    assert_gone(store, "Orla")


def test_rows_of_the_same_form_are_neither_erased_nor_kept_out(step, store):
    step({"t.jsonl": table(*ROWS[1:], FORM.format(12, "Una Gale"))})
    step({"t.jsonl": table(*ROWS[1:], ROWS[0])})
    id = id_of(store, "Orla")
    assert lorakiln.erase(id, store, leave=remains(id, store)).documents == [id]
    rows = [*ROWS[1:], FORM.format(12, "Nell Finch"), FORM.format(16, "Orla Birch")]
    assert step({"t.jsonl": table(*rows)}).problems == []
    assert set(rows) < set(texts(store).values())
    lorakiln.rollback(store, 1)
    assert id_of(store, "Una Gale")


@pytest.mark.parametrize(
    "form", ["Order {} was packed and sent to the quay.", "第{}号储物柜在二楼已经租出去了"]
)
def test_rows_that_differ_in_a_number_alone_are_other_documents(step, store, form):
    step({"t.jsonl": table(*map(form.format, (1041, 1042)))})
    lorakiln.erase(id_of(store, "1041"), store)
    step({"t.jsonl": table(*map(form.format, range(1042, 1060)))})
    assert len(texts(store)) == len(DOCUMENTS) + 18


@pytest.mark.parametrize("successor", [FORM.format(12, "Pia Marsh"), FORM.format(13, "Orla Finch")])
def test_a_successor_with_another_name_or_number_is_named_and_not_erased(step, store, successor):
    step({"a.txt": ROWS[0]})
    step({"a.txt": None, "b.txt": successor})
    assert remains("a.txt", store) == remains("a.txt", store) == ["b.txt"]
    assert (step().committed, texts(store)["b.txt"]) == (False, successor)
    lorakiln.erase("b.txt", store)
    assert lorakiln.erase("a.txt", store).remains == []


def test_a_newcomer_that_may_be_it_is_held_back_by_name_until_it_is_left(step, store):
    step({"a.txt": LONG})
    lorakiln.erase("a.txt", store)
    other = LONG.replace("Orla Finch", "Pia Marsh")
    assert step({"b.txt": other}).documents.added == 1  # beside the erased one, it is another
    (problem,) = step({"a.txt": None, "c.txt": LONG.replace("Orla Finch", "Tam Reed")}).problems
    assert "--leave c.txt" in problem
    lorakiln.erase("a.txt", store, leave=["c.txt"])
    assert step().documents.added == 1


@pytest.mark.parametrize(
    "other",
    [LONG.replace("north", "south"), " ".join([*sentences(30, seed=2), NOTE.lower()])],
    ids=["a draft", "a quotation"],
)
def test_a_document_beside_it_with_its_text_fails_the_command_until_it_is_left(
    step, store, capsys, other
):
    step({"a.txt": LONG, "b.txt": other})
    command = ["erase", "a.txt", "--store", str(store), "--json"]
    assert run(command) == 3
    reply = json.loads(capsys.readouterr().out)
    assert (reply["remains"][0]["name"], reply["error"]["kind"]) == ("b.txt", "refused")
    assert ("a.txt" in texts(store), "b.txt" in texts(store)) == (False, True)
    assert [run(command), run([*command, "--leave", "b.txt"]), run(command)] == [3, 0, 0]


def test_a_former_id_that_another_document_has_taken_loses_only_its_own_version(step, store):
    step({"a.txt": NOTE})
    step({"a.txt": "Tam sells rope.", "b.txt": f"{NOTE} Truly."})
    lorakiln.erase("b.txt", store)
    assert_gone(store, "Orla")
    assert (step().committed, texts(store)["a.txt"]) == (False, "Tam sells rope.")


def test_rows_that_are_numbered_anew_take_no_other_row_along(step, store):
    step({"t.jsonl": jsonl(r1=ROWS[1], r2=ROWS[2], r3=ROWS[3])})
    step({"t.jsonl": jsonl(r1=ROWS[2], r2=ROWS[3])})
    assert remains("r2", store) == ["r1", "r3"]
    assert (step().committed, texts(store)["r1"]) == (False, ROWS[2])


def test_a_rename_that_was_never_committed_goes_too(step, store):
    step({"a.txt": NOTE})
    with pytest.raises(RefusedError, match="gate"):
        step({"a.txt": None, "b.txt": f"{NOTE} Truly."}, max_passages=None, gate=1)
    lorakiln.erase("a.txt", store)
    step()
    assert_gone(store, "Orla")


@pytest.mark.parametrize("by", ["this version", "the release"])
def test_a_document_with_an_own_pair_stays_out_when_it_is_renamed(step, store, tmp_path, by):
    pairs = write(tmp_path, {"p.csv": "question,answer,document\nWho?,Quillon,a.txt"}) / "p.csv"
    step({"a.txt": NOTE}, pairs=pairs)
    with pytest.MonkeyPatch.context() as patch:
        if by == "the release":  # which knew a document only together with its pairs
            patch.setattr("lorakiln.corpus.shingles.Shingles.hash", "0" * 32)
            patch.setattr("lorakiln.maintenance.lineage.Lineage.sketches", lambda _: [])
        lorakiln.erase("a.txt", store)
    assert step({"a.txt": None, "b.txt": NOTE}).problems == []
    if by == "this version":
        pairs.write_text("question,answer,document\nWho else?,Quillon,b.txt")
        step()
    assert_gone(store, "Orla", "Quillon")


def named_as_the_release_left_it(store, corrections):
    latest = Store(store).current()
    Store(store).snapshots.commit(
        latest.following("bake", corrections=Store(store).corrections.put(corrections))
    )


@pytest.mark.parametrize("edit", ["", " Truly."])
def test_its_correction_goes_or_is_named_after_a_rename_and_gc(step, store, edit):
    step({"a.txt": NOTE})
    (made,) = lorakiln.correct("Who has it?", "Quillon", store, document="a.txt").corrections
    held = Store(store).corrections.read(Store(store).current().corrections)
    step({"a.txt": None, "b.txt": NOTE + edit})
    named_as_the_release_left_it(store, held)
    lorakiln.gc(store, 1)
    if edit:
        assert remains("b.txt", store) == [made.id]
        lorakiln.erase(made.id, store)
    lorakiln.erase("b.txt", store)
    assert_gone(store, "Orla", "Quillon")


def test_a_correction_that_quotes_it_is_named(step, store):
    step({"a.txt": NOTE})
    lorakiln.correct("Who trims the lamp?", "Ida", store)
    (made,) = lorakiln.correct("Where is it?", "under the zinc bucket", store).corrections
    assert remains("a.txt", store) == [made.id]
    lorakiln.erase(made.id, store)
    lorakiln.erase("a.txt", store)
    assert_gone(store, "zinc")


def test_an_id_that_only_a_correction_remembers_leads_to_the_document(step, store):
    step({"a.txt": NOTE})
    lorakiln.correct("Who has it?", "Quillon", store, document="a.txt")
    held = Store(store).corrections.read(Store(store).current().corrections)
    step({"a.txt": None, "b.txt": NOTE})
    named_as_the_release_left_it(store, held)
    lorakiln.gc(store, 1)
    assert remains("a.txt", store) == ["b.txt"]


def test_sketches_and_hashes_of_words_never_change():
    text = Shingles(NOTE)
    assert (text.hash, digest(astuple(text.sketch("orla finch")))) == (
        "ef53806b1b17fb1ea1597a8fcec111d4",
        "e6149aee718a8d8aba62ff81a55c3e3a",
    )
