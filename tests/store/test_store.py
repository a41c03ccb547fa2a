"""Tests the store's guarantees, on a folder and on S3."""

import json
from dataclasses import replace

import numpy as np
import pytest
from safetensors import safe_open

from lorakiln import StoreError, UnavailableError
from lorakiln.schemas.adapter import Adapter, Factors
from lorakiln.schemas.config import Model
from lorakiln.schemas.records import Augmentation, Fit, Pair
from lorakiln.store.snapshots import OvertakenError
from lorakiln.store.store import Store

FIT = Fit(pairs=3, recall=1.0, loss=0.5, steps=9, tokens=99)
BASE = Model(model="some/model", revision="abc")


def adapter(value):
    factors = Factors(
        np.full((2, 3), value, np.float16), np.arange(8, dtype=np.float16).reshape(2, 4).T
    )
    return Adapter(32, {"model.layers.0.mlp.up_proj": factors})


@pytest.fixture
def store(location):
    return Store(location)


@pytest.fixture
def snapshot(baked):
    return Store(baked).current()


def test_the_first_writer_of_an_adapter_wins_and_the_second_gets_its_result(store):
    assert store.adapters.find("key") is None
    first = store.adapters.put("key", adapter(1), FIT, BASE)
    second = store.adapters.put("key", adapter(2), replace(FIT, loss=9), BASE)
    assert first == second == store.adapters.find("key")
    np.testing.assert_equal(store.adapters.read(second.file).factors, adapter(1).factors)


def test_an_adapter_file_has_pefts_names_and_config(tmp_path):
    stored = Store(tmp_path).adapters.put("key", adapter(1), FIT, BASE)
    with safe_open(tmp_path / stored.file.uri, "np") as file:
        assert file.keys() == [
            f"base_model.model.model.layers.0.mlp.up_proj.lora_{m}.weight" for m in "AB"
        ]
        config = json.loads(file.metadata()["lora_config"])
    assert (config["r"], config["lora_alpha"], config["target_modules"]) == (2, 32, ["up_proj"])
    assert (config["base_model_name_or_path"], config["revision"]) == ("some/model", "abc")


@pytest.mark.parametrize("pairs", [[], [Pair("Who?", "She")]])
def test_an_augmentation_comes_back_as_it_was(store, pairs):
    augmentation = Augmentation("Title", "Text", ["Rewrite"], pairs)
    assert not store.augmentations.has("key")
    store.augmentations.put("key", augmentation)
    assert store.augmentations.read("key") == augmentation


def test_a_file_that_has_changed_is_refused(store):
    file = store.files.put("a", b"data")
    with pytest.raises(StoreError, match="/a is damaged"):
        store.files.read(replace(file, checksum="0" * 64))


@pytest.mark.parametrize("spoil", [lambda data: data[:9], lambda data: data[:-1] + b"!"])
def test_a_cut_off_or_altered_adapter_is_not_reused(store, spoil):
    data = store.files.read(store.adapters.put("other", adapter(1), FIT, BASE).file)
    store.files.create("adapters/ke/key.safetensors", spoil(data))
    with pytest.raises(StoreError, match="is damaged"):
        store.adapters.find("key")


def test_a_number_is_committed_once_and_the_highest_is_the_latest(store, snapshot):
    assert store.snapshots.latest() is None
    assert store.snapshots.commit(snapshot)
    with pytest.raises(OvertakenError):
        store.snapshots.commit(snapshot.model_copy(update={"commit_id": "other"}))
    assert store.current() == snapshot
    for number in (10, 9):
        store.snapshots.commit(snapshot.model_copy(update={"number": number}))
    assert store.current().number == 10


@pytest.mark.parametrize("landed", [True, False])
def test_a_commit_that_timed_out_is_read_back(store, snapshot, monkeypatch, landed):
    create = store.files.create

    def timing_out(name, data):
        if landed:
            create(name, data)
        raise UnavailableError("timed out")

    monkeypatch.setattr(store.files, "create", timing_out)
    if landed:
        assert store.snapshots.commit(snapshot)
    else:
        with pytest.raises(UnavailableError):
            store.snapshots.commit(snapshot)


@pytest.mark.parametrize(
    ("record", "message"), [(b'{"format_version": 99}', "upgrade lorakiln"), (b"{", "is damaged")]
)
def test_a_newer_or_damaged_record_is_refused(store, record, message):
    store.files.create("snapshots/00000001.json", record)
    with pytest.raises(StoreError, match=message):
        store.current()
