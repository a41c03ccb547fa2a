import hashlib
import logging
import shutil

import pytest
import torch
from huggingface_hub import constants

from lorakiln import ConfigError
from lorakiln.models.entailment import Entailment
from lorakiln.models.hub import find_model
from lorakiln.models.loading import load_language_model
from lorakiln.pipelines.pins import pin_models
from lorakiln.progress import listening
from lorakiln.schemas.config import Model
from lorakiln.schemas.settings import resolve
from lorakiln.store.store import Store
from tests import tiny
from tests.augmentation.test_backends import encoder_decoder


def fingerprint(name):
    return find_model(Model(model=str(name))).fingerprint()


@pytest.fixture
def copy(base_model, tmp_path):
    return shutil.copytree(base_model, tmp_path / "copy")


@pytest.fixture
def publish(tmp_path, monkeypatch):
    """Puts a folder into an offline Hugging Face cache, as the latest commit of `org/model`."""
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    repository = tmp_path / "cache" / "models--org--model"

    def publish(folder, commit):
        for part in ("blobs", "refs", f"snapshots/{commit}"):
            (repository / part).mkdir(parents=True, exist_ok=True)
        for file in folder.iterdir():
            blob = repository / "blobs" / hashlib.sha256(file.read_bytes()).hexdigest()
            shutil.copy(file, blob)
            (repository / "snapshots" / commit / file.name).symlink_to(blob)
        (repository / "refs" / "main").write_text(commit)

    return publish


def test_a_model_has_one_fingerprint_wherever_it_lies(base_model, copy, publish):
    (copy / "README.md").write_text("Notes")
    publish(base_model, "a" * 40)
    assert fingerprint(base_model) == fingerprint(copy) == fingerprint("org/model")


@pytest.mark.parametrize("name", ["model.safetensors", "tokenizer.json", "chat_template.jinja"])
def test_weights_tokenizer_and_template_each_change_it(base_model, copy, name):
    (copy / name).write_bytes((copy / name).read_bytes()[:-1] + b" ")
    assert fingerprint(copy) != fingerprint(base_model)


def test_an_update_on_the_hub_is_taken_only_when_asked_for(
    bake, config, corpus, store, base_model, tmp_path, publish
):
    publish(base_model, "a" * 40)
    bake(corpus, store, {"base.model": "org/model"}, preset="laptop")
    publish(tiny.save(tiny.causal_model(seed=1), tmp_path / "newer"), "b" * 40)
    assert not bake(corpus, store, {"base.model": "org/model"}, preset="laptop").committed
    updated = resolve(None, None, config | {"base.model": "org/model", "base.revision": "main"})
    assert (
        pin_models(Store(store), updated, Store(store).current()).config.base.revision == "b" * 40
    )


@pytest.mark.parametrize("name", ["org/unknown", "./missing", "not a name!"])
def test_an_unknown_model_is_named(publish, name):
    with pytest.raises(ConfigError, match=name):
        fingerprint(name)


def test_a_download_says_how_much_has_arrived(base_model, monkeypatch, capsys):
    def download(name, local_files_only=False, tqdm_class=None, **options):
        if local_files_only:
            raise FileNotFoundError(name)
        received, written = (tqdm_class(total=30e6, unit="B") for _ in range(2))
        for bar in (tqdm_class(total=2), received, written, received):
            bar.update(10e6)
        return base_model

    monkeypatch.setattr("lorakiln.models.hub.snapshot_download", download)
    heard = []
    with listening(heard.append):
        find_model(Model(model="a/b"))
    assert heard[1:] == ["downloading a/b: 10 of 30 MB", "downloading a/b: 20 of 30 MB", ""]
    assert capsys.readouterr().err == ""


def test_pickled_weights_are_not_loaded(copy):
    (copy / "model.safetensors").rename(copy / "pytorch_model.bin")
    with pytest.raises(ConfigError, match="no weights in safetensors format"):
        fingerprint(copy)


def test_a_half_downloaded_model_is_noticed_without_loading_it(copy):
    shard = (copy / "model.safetensors").rename(copy / "model-00001-of-00002.safetensors")
    with pytest.raises(ConfigError, match="1 of its 2 weight files"):
        fingerprint(copy)
    shard.write_bytes(shard.read_bytes()[:-9])
    with pytest.raises(ConfigError, match="no readable model-00001"):
        fingerprint(copy)


def test_missing_weights_are_not_made_up(copy):
    tiny.causal_model(num_hidden_layers=3).config.save_pretrained(copy)
    with pytest.raises(ConfigError, match=r"no weights for model\.layers\.2"):
        load_language_model(copy, "float32")


def test_a_judge_is_not_given_a_head_of_random_weights(copy):
    tiny.causal_model(id2label={0: "entailment", 1: "neutral"}).config.save_pretrained(copy)
    with pytest.raises(ConfigError, match="entailment_judge must be a classifier"):
        Entailment(copy)


@pytest.mark.parametrize("kind", ["flan", "mt5"])
@pytest.mark.parametrize("has_own_head", [True, False])
def test_a_t5_loads_the_head_that_it_stores_without_a_warning(
    kind, has_own_head, tmp_path, caplog, monkeypatch
):
    saved = encoder_decoder(kind)
    if has_own_head:
        saved.lm_head.weight = torch.nn.Parameter(torch.randn_like(saved.shared.weight))
    tiny.save(saved, tmp_path)
    monkeypatch.setattr(logging.getLogger("transformers"), "propagate", True)
    caplog.clear()
    model = load_language_model(tmp_path, "float32").cpu()
    assert caplog.text == ""
    torch.testing.assert_close(model.state_dict(), saved.state_dict(), rtol=0, atol=0)
    assert model.encoder.embed_tokens.weight is model.shared.weight
    assert (model.lm_head.weight is not model.shared.weight) == has_own_head
