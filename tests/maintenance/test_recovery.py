"""An erased document stays erased when records are lost, and when there is none yet."""

import json
import shutil

import pytest

import lorakiln
from lorakiln import InputError, RefusedError, StoreError
from lorakiln.maintenance.gc import Sweep
from lorakiln.schemas.snapshot import tombstone_id
from lorakiln.store.store import Store
from tests.corpora import DOCUMENTS, contents, texts, write

OTHERS = {"bees.md", "boats/ferry.txt"}


@pytest.fixture
def index(bake, corpus, store, monkeypatch):
    return lambda **options: bake(corpus, store, max_passages=0, **options)


@pytest.fixture(params=["this version", "the release"])
def erased(request, index, corpus, store):
    """Snapshots 1 and 2 held lamp.txt, 3 erased it, and 4 is a bake."""
    index()
    write(corpus, {"bees.md": "Zuzu sells honey."})
    index()
    lorakiln.erase("lamp.txt", store)
    write(corpus, {"boats/ferry.txt": "Oskar sails."})
    index()
    if request.param == "the release":  # which kept tombstones only in records
        shutil.rmtree(store / "tombstones", ignore_errors=True)
    return request.param


def spoil(store, how, *numbers):
    for path in (store / f"snapshots/{number:08}.json" for number in numbers):
        if how == "deleted":
            path.unlink()
        else:
            path.write_text(path.read_text()[:-9] if how == "cut" else "rot")


def assert_stays_out(index, store):
    index()
    assert (texts(store).keys(), lorakiln.verify(store).problems) == (OTHERS, [])
    assert "Mirela" not in contents(store)
    assert [each.id for each in Store(store).tombstones()] == [tombstone_id("lamp.txt")]


@pytest.mark.parametrize(("how", "to"), [("cut", 1), ("deleted", 2)])
def test_a_rollback_past_an_erases_record_keeps_the_erase(erased, index, corpus, store, how, to):
    spoil(store, how, 3, 4)
    assert lorakiln.rollback(store, to).committed
    assert (texts(store).keys(), lorakiln.verify(store).problems) == (OTHERS, [])
    assert_stays_out(index, store)
    lorakiln.rollback(store, 3 - to)
    lorakiln.gc(store, 1)
    write(corpus, {"lamp.txt": "Mirela, edited."})
    assert_stays_out(index, store)
    lorakiln.erase("lamp.txt", store, undo=True)
    assert index().documents.added == 1


def test_a_repair_after_a_deleted_record_keeps_the_erase(erased, index, store):
    spoil(store, "deleted", 3, 4)
    assert lorakiln.verify(store).problems
    assert_stays_out(index, store)


def test_damaged_revisions_leave_a_way_on(erased, index, store):
    next(store.glob("revisions/*")).write_text("rot")
    spoil(store, "cut", 4)
    with pytest.raises(RefusedError, match="snapshot 1 can't be restored"):
        lorakiln.rollback(store, 1)
    lorakiln.rollback(store, 2)
    assert (texts(store).keys(), lorakiln.verify(store).problems) == (OTHERS, [])

    spoil(store, "cut", 3, 5)
    shutil.rmtree(store / "revisions")
    lorakiln.rollback(store, 2)
    assert lorakiln.verify(store).problems
    assert_stays_out(index, store)


def test_a_tombstone_that_is_beyond_saving_is_asked_for(erased, index, corpus, store, caplog):
    spoil(store, "overwritten", 3, 4)
    lorakiln.rollback(store, 2)
    assert ("run `erase` for it again" in caplog.text) == (erased == "the release")
    lorakiln.erase("lamp.txt", store)
    write(corpus, {"lamp.txt": "Mirela, edited."})
    assert_stays_out(index, store)


def test_the_tombstones_of_a_newer_format_can_be_read(erased, store):
    expected, path = Store(store).current().tombstones, store / "snapshots/00000004.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format_version": 99, "new": 1}))
    spoil(store, "overwritten", 3)
    assert Store(store).tombstones() == expected != []


def test_an_undone_erase_stays_undone_past_a_damaged_record(erased, index, store):
    lorakiln.erase("lamp.txt", store, undo=True)
    index()
    spoil(store, "overwritten", 6)
    lorakiln.rollback(store, 2)
    assert index().documents.added == 1


def interrupted_erase(document, store):
    """Leaves only the tombstone: no commit, and no revised snapshot to stand in for an old one."""
    with pytest.MonkeyPatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Sweep, "commit_and_delete", lambda *_: 1 / 0)
        lorakiln.erase(document, store)
    shutil.rmtree(store / "revisions")


def test_no_rollback_brings_a_half_erased_document_back_under_its_former_id(index, corpus, store):
    index()
    (corpus / "lamp.txt").rename(corpus / "light.txt")
    index()
    interrupted_erase("light.txt", store)
    with pytest.raises(RefusedError, match="run that `erase` again"):
        lorakiln.rollback(store, 1)
    lorakiln.erase("light.txt", store)
    lorakiln.rollback(store, 1)
    assert texts(store).keys() == OTHERS


def test_no_rollback_brings_a_half_erased_correction_back_but_one_made_anew_returns(index, store):
    def correct(answer):
        return lorakiln.correct("Who trims the lamp?", answer, store, replace=True)

    index()
    lorakiln.remove_correction(id := correct("Ida").corrections[0].id, store)
    interrupted_erase(id, store)
    with pytest.raises(RefusedError, match="run that `erase` again"):
        lorakiln.rollback(store, 2)
    lorakiln.erase(id, store)
    anew = correct("Zuzu").snapshot
    correct("Oskar")
    lorakiln.rollback(store, anew, drop_corrections=True)
    assert [each.answer for each in lorakiln.list_corrections(store)] == ["Zuzu"]


def test_a_first_bake_that_never_committed_can_be_erased_from(bake, index, corpus, store):
    with pytest.raises(StoreError, match="holds no snapshot"):
        lorakiln.erase("lamp.txt", store)
    with pytest.raises(RefusedError, match="gate"):
        bake(corpus, store, gate=1)
    with pytest.raises(InputError, match=r"did you mean 'lamp\.txt'"):
        lorakiln.erase("lamps.txt", store)
    for document, word in (("bees.md", "Zuzu"), ("lamp.txt", "Mirela")):
        assert lorakiln.erase(document, store).snapshot == 0
        assert word not in contents(store) and document not in contents(store)
    lorakiln.erase("bees.md", store, undo=True)
    write(corpus, {"copy.txt": DOCUMENTS["lamp.txt"]})
    assert index().passages.reused == 1
    assert Store(store).current().tombstones
    assert_stays_out(index, store)
