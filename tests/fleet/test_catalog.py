"""`export --format catalog` keeps a folder or bucket in step with a snapshot."""

import json
import shutil
from itertools import count
from pathlib import Path

import pytest
import torch
from peft import AutoPeftModelForCausalLM
from transformers import AutoTokenizer

import lorakiln
from lorakiln import ConfigError, Engine, RefusedError
from lorakiln.answering.snapshot import SnapshotView
from lorakiln.cli.main import run
from lorakiln.fleet import catalog
from lorakiln.fleet.catalog import export_catalog
from lorakiln.models.peft_files import CONFIG, PEFT_FILES, WEIGHTS
from lorakiln.objects.locate import locate
from lorakiln.schemas.records import Warmup
from tests.corpora import manifest, overwrite, write
from tests.faults import Killed

QUESTION = "What is after Zuzu?"


def export(store, out):
    report = export_catalog(SnapshotView(store), out)
    return report.adapters, report.written, report.removed


def tags(out):
    return {entry.name: entry.tag for entry in locate(out).entries()}


def folders(out):
    return {name.partition("/")[0] for name in tags(out) if "/" in name}


def names(store):
    snapshot = SnapshotView(store).snapshot
    return {snapshot.adapter_name(row.adapter.file) for row in manifest(store) if row.adapter}


def name_of(store, question=QUESTION):
    return Engine(store).search(question).sources[0].adapter_name


def test_a_hits_name_is_a_folder_that_answers_in_plain_peft(baked, tmp_path, capsys):
    assert (
        run(["export", f"--store={baked}", "--format=catalog", f"--out={tmp_path}", "--json"]) == 0
    )
    report, total = json.loads(capsys.readouterr().out), len(names(baked))
    counts = {"adapters": total, "written": total, "removed": 0}
    assert report == {"snapshot": 1, "out": str(tmp_path)} | counts
    assert {path.name for path in tmp_path.iterdir() if path.is_dir()} == names(baked)
    folder, tokenizer = tmp_path / name_of(baked), AutoTokenizer.from_pretrained(tmp_path)
    assert {path.name for path in folder.iterdir()} == set(PEFT_FILES)
    messages = [{"role": "user", "content": QUESTION}]
    prompt = tokenizer.apply_chat_template(
        messages, add_generation_prompt=True, return_tensors="pt"
    )
    tokens = AutoPeftModelForCausalLM.from_pretrained(folder).generate(**prompt, max_new_tokens=8)
    reply = tokens[0, prompt["input_ids"].shape[1] :]
    assert tokenizer.decode(reply, skip_special_tokens=True).strip() == "keeps"


def test_later_runs_copy_what_changed_and_remove_what_left(bake, corpus, store, location):
    bake(corpus, store)
    assert export(store, location) == (3, 3, 0)
    before = tags(location)
    assert export(store, location) == (3, 0, 0)
    assert tags(location) == before

    bake(write(corpus, {"lamp.txt": "Mirela paints lamps daily."}), store)
    assert export(store, location) == (3, 1, 1)
    assert len(before.items() - tags(location).items()) == 3  # with the ledger
    erased = name_of(store)
    lorakiln.erase("bees.md", store)
    assert export(store, location) == (2, 0, 1)
    assert folders(location) == names(store)
    assert not any(erased.encode() in locate(location).read(name) for name in tags(location))

    overwrite(location, {f"{min(names(store))}/{WEIGHTS}": None, "tokenizer.json": None})
    assert export(store, location) == (2, 1, 0)
    assert len(tags(location)) == len(before) - 2


def test_it_deletes_no_file_that_it_didnt_write(copied, location):
    erased, lookalike = name_of(copied), f"lorakiln-{'0' * 32}"
    theirs = {"README.md": "ours", f"{lookalike}/{CONFIG}": "{}", f"{lookalike}/{WEIGHTS}": "x"}
    overwrite(location, theirs)
    export(copied, location)
    overwrite(location, later := {f"{erased}/notes.txt": "keep", "chat_template.jinja": "edited"})
    lorakiln.erase("bees.md", copied)
    assert export(copied, location)[1:] == (0, 1)
    assert {name: locate(location).read(name).decode() for name in theirs | later} == theirs | later
    assert [name for name in tags(location) if erased in name] == [f"{erased}/notes.txt"]


@pytest.mark.parametrize("name", ["tokenizer.json", f"ADAPTER/{WEIGHTS}"])
def test_a_file_in_the_way_is_refused_before_any_change(baked, tmp_path, name):
    write(tmp_path, {(name := name.replace("ADAPTER", name_of(baked))): "theirs"})
    with pytest.raises(RefusedError, match=f"{name} wasn't written by this catalog"):
        export(baked, tmp_path)
    assert (list(tags(tmp_path)), (tmp_path / name).read_text()) == ([name], "theirs")


def test_a_store_a_model_and_a_ledger_that_names_other_files_are_refused(
    copied, base_model, tmp_path
):
    for out in (copied, copied / "adapters", shutil.copytree(base_model, tmp_path / "model")):
        with pytest.raises(ConfigError, match="a place of its own"):
            export(copied, out)
    ledger = json.dumps({"adapters": ["../model"], "shared": []})
    write(tmp_path / "out", {f".lorakiln-catalog-{'0' * 16}.json": ledger})
    with pytest.raises(RefusedError, match="is damaged"):
        export(copied, tmp_path / "out")


def test_a_kill_at_any_write_leaves_no_half_adapter_and_loses_track_of_none(
    bake, corpus, store, location, monkeypatch, tmp_path
):
    bake(corpus, store)
    older = SnapshotView(shutil.copytree(store, tmp_path / "older"))
    bake(write(corpus, {"lamp.txt": "Mirela paints lamps daily."}), store)
    newer, shared = SnapshotView(store), catalog._shared_files(older)
    monkeypatch.setattr(catalog, "_shared_files", lambda view: shared)
    export_catalog(older, location)
    whole, is_local = tags(location).keys(), "://" not in location

    def mortal(write, steps, at):
        def step(*arguments, **options):
            if next(steps) >= at:
                raise Killed
            return write(*arguments, **options)

        return step

    kind = type(locate(location))
    writes = [(kind, "create"), (kind, "delete"), (Path, "rename"), (shutil, "rmtree")]
    for at in count():
        with monkeypatch.context() as patch:
            steps = count()
            for owner, name in writes:
                patch.setattr(owner, name, mortal(getattr(owner, name), steps, at))
            try:
                export_catalog(newer, location)
                break
            except Killed:
                left = tags(location)
        for name in (name for name in folders(location) if not name.startswith(".")):
            assert f"{name}/{WEIGHTS}" in left
            assert f"{name}/{CONFIG}" in left or not is_local  # a bucket has no rename
        export_catalog(older, location)
        assert tags(location).keys() == whole
    assert at >= 7 and folders(location) == names(store)


def test_an_erase_during_an_export_is_followed(copied, tmp_path):
    view, erased = SnapshotView(copied), name_of(copied)
    lorakiln.erase("bees.md", copied)
    assert export_catalog(view, tmp_path / "out").snapshot == 2
    assert folders(tmp_path / "out") == names(copied) and erased not in names(copied)


def test_a_warmup_is_in_each_folder(bake, corpus, store, tmp_path):
    bake(corpus, store)
    view = SnapshotView(store)
    other = next(row.adapter.file for row in manifest(store) if row.document == "lamp.txt")
    own = next(row.adapter.file for row in manifest(store) if row.document == "bees.md")
    warmed = view.snapshot.following("bake", warmup=Warmup("key", "base", other, other))
    view.store.snapshots.commit(warmed)
    export(store, tmp_path / "out")
    assert warmed.adapter_name(own) != view.snapshot.adapter_name(own)
    runner, tokens = SnapshotView(store, precision="float32").generator.runner, [1, 5, 9, 7]
    row = [(runner.load(view.store.adapters.read(own)), 1.0)]
    runner.model.set_attn_implementation("eager")
    with torch.inference_mode(), runner.adapted([row], [len(tokens)]):
        ours = runner.model(torch.tensor([tokens])).logits
    peft = AutoPeftModelForCausalLM.from_pretrained(tmp_path / "out" / warmed.adapter_name(own))
    torch.testing.assert_close(peft(torch.tensor([tokens])).logits, ours, atol=1e-4, rtol=1e-4)
