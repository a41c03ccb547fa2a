"""What the vLLM plugin does that needs no vLLM: it copies adapters on demand, and lets them go."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

import lorakiln
from lorakiln import Engine, RefusedError, StoreError
from lorakiln.answering.snapshot import SnapshotView
from lorakiln.fleet.catalog import export_catalog
from lorakiln.fleet.copies import LocalCopies
from lorakiln.models.peft_files import PEFT_FILES
from lorakiln.schemas.config import Model
from tests import tiny
from tests.corpora import QUESTIONS, write


@pytest.fixture
def copies_of(base_model, tmp_path, monkeypatch):
    (tmp_path / "tmp").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "tmp"))
    return lambda store, limit=1 << 30: LocalCopies(store, Model(model=str(base_model)), limit)


def names(store):
    return [Engine(store).search(question).sources[0].adapter_name for question, _, _ in QUESTIONS]


def test_a_copy_is_the_catalogs_folder_and_a_new_adapter_needs_no_restart(
    bake, corpus, location, copies_of, tmp_path
):
    bake(corpus, location)
    copies, old = copies_of(location), names(location)[1]
    before = copies.fetch(old)
    bake(write(corpus, {"lamp.txt": "Mirela paints lamps daily."}), location)
    folder = copies.fetch(new := names(location)[1])
    export_catalog(SnapshotView(location), tmp_path / "catalog")
    for file in PEFT_FILES:
        assert (folder / file).read_bytes() == (tmp_path / "catalog" / new / file).read_bytes()
    assert (copies.unwanted(), copies.fetch(old)) == ({before: old}, None)


@pytest.mark.parametrize("opens", [True, False], ids=["the latest opens", "it doesn't"])
def test_what_was_erased_is_let_go(copied, copies_of, opens):
    copies, (erased, kept, _) = copies_of(copied), names(copied)
    folders = {name: copies.fetch(name) for name in (erased, kept)}
    lorakiln.erase("bees.md", copied)
    if opens:
        copies.refresh()
    else:
        write(copied, {"snapshots/00000003.json": '{"format_version": 99}'})
        with pytest.raises(StoreError, match="upgrade"):
            copies.refresh()
    assert set(copies.unwanted().values()) == ({erased} if opens else {erased, kept})
    copies.delete(folders[erased])
    assert not folders[erased].exists() and folders[kept].exists()


def test_a_snapshot_that_doesnt_open_takes_nothing_away(copied, copies_of):
    copies = copies_of(copied)
    write(copied, {"snapshots/00000002.json": "{"})
    with pytest.raises(StoreError):
        copies.refresh()
    (copied / "snapshots/00000002.json").rename(copied / "away")
    name = names(copied)[0]
    (copied / "away").rename(copied / "snapshots/00000002.json")
    assert copies.fetch(name) and copies.unwanted() == {}


def test_the_oldest_copies_give_way_to_the_limit(baked, copies_of):
    first, *others = names(baked)
    sizing = copies_of(baked)
    size = sum(path.stat().st_size for path in sizing.fetch(first).iterdir())
    copies = copies_of(baked, 2 * size)
    oldest, *_ = [copies.fetch(name) for name in (first, *others)]
    assert copies.unwanted() == {oldest: first}


def test_another_base_model_is_refused(baked, tmp_path):
    other = Model(model=str(tiny.save(tiny.causal_model(seed=1), tmp_path / "other")))
    with pytest.raises(RefusedError, match="another base model"):
        LocalCopies(baked, other, 1 << 30)


def test_a_killed_process_leaves_nothing_for_long_and_it_needs_little(
    baked, base_model, copies_of, tmp_path
):
    living = copies_of(baked)
    kept = living.fetch(name := names(baked)[0])
    script = f"""
import os, sys
for heavy in ("torch", "ray", "faiss", "transformers", "typer", "psutil", "scipy", "openai"):
    sys.modules[heavy] = None
from lorakiln.fleet.copies import LocalCopies, Model
copies = LocalCopies({str(baked)!r}, Model(model={str(base_model)!r}), 1 << 30)
print(copies.fetch({name!r}), flush=True)
os._exit(0)
"""
    environment = os.environ | {"TMPDIR": tempfile.tempdir}
    left = Path(
        subprocess.check_output([sys.executable, "-c", script], env=environment, text=True).strip()
    )
    assert left.exists()
    copies_of(baked)
    assert kept.exists() and not left.exists()
