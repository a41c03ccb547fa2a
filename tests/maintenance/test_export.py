import json
import re
import shutil

import numpy as np
import pyarrow.parquet as pq
import pytest
import torch
from gguf import GGUFReader
from peft import AutoPeftModelForCausalLM
from safetensors.numpy import load_file
from transformers import AutoTokenizer

from lorakiln import ConfigError, Engine, InputError
from lorakiln.answering.request import AskRequest
from lorakiln.answering.snapshot import SnapshotView
from lorakiln.cli.main import run
from lorakiln.maintenance.export import export_document, export_question, export_table
from lorakiln.models.chat import Chat
from lorakiln.models.gguf import write_gguf
from lorakiln.models.lora import AdapterLayout, MultiLoRA
from lorakiln.store.store import Store
from tests import tiny
from tests.corpora import manifest, write


def export(uri, document, out):
    return export_document(SnapshotView(uri), document, out).adapters


def test_plain_peft_gives_equal_logits_from_an_equal_prompt(baked, tmp_path):
    assert export(baked, "bees.md", tmp_path) == 1
    messages = [{"role": "user", "content": "What is after Zuzu?"}]
    prompt = AutoTokenizer.from_pretrained(tmp_path).apply_chat_template(
        messages, add_generation_prompt=True, return_tensors="pt"
    )["input_ids"]
    assert prompt[0].tolist() == Chat(tiny.tokenizer()).prompt(messages[0]["content"])

    files = [row.adapter.file for row in manifest(baked) if row.document == "bees.md"]
    adapters = [Store(baked).adapters.read(file) for file in files]
    lora = MultiLoRA(model := tiny.causal_model(), AdapterLayout(model))
    weights = torch.cat(list(map(lora.layout.from_adapter, adapters))).float()[None]
    gates = torch.full((1, prompt.shape[1], weights.shape[1]), adapters[0].scale)
    with torch.no_grad(), lora.applied(weights, gates):
        ours = model(prompt).logits
    theirs = AutoPeftModelForCausalLM.from_pretrained(tmp_path)(prompt).logits
    torch.testing.assert_close(theirs, ours, atol=1e-4, rtol=1e-4)
    assert not torch.allclose(ours, model(prompt).logits, atol=0.1)


@pytest.mark.parametrize(("rule", "rank"), [("route", 8), ("sum", 24), ("ties", 8), ("scores", 24)])
def test_a_questions_adapter_answers_in_plain_peft_as_ask_does(plain_baked, tmp_path, rule, rank):
    question = "What is after Zuzu?"
    exported = export_question(SnapshotView(plain_baked), AskRequest(question, rule=rule), tmp_path)
    config = json.loads((tmp_path / "adapter_config.json").read_text())
    assert config["r"] == exported.rank == rank
    assert exported.max_lora_rank == {8: 8, 24: 32}[rank]
    prompt = torch.tensor([Chat(tiny.tokenizer()).prompt(question)])
    tokens = AutoPeftModelForCausalLM.from_pretrained(tmp_path).generate(prompt, max_new_tokens=6)
    theirs = Chat(tiny.tokenizer()).decode(tokens[0, prompt.shape[1] :].tolist()).strip()
    ours = Engine(plain_baked, precision="float32").ask(question, "parametric", 3, rule, 6)
    assert theirs == ours.answer
    assert set(exported.documents) == {source.document for source in ours.sources if source.weight}


def test_an_adapter_is_named_by_its_content_alone(baked, tmp_path):
    def name(question):
        return export_question(
            SnapshotView(baked), AskRequest(question, k=1), tmp_path / "{name}"
        ).name

    bees = name("Zuzu keeps fuzzy bumblebees")
    assert (
        bees
        == name("fuzzy bumblebees")
        == export_document(SnapshotView(baked), "bees.md", tmp_path).name
    )
    assert bees != name("Mirela trims lamps")
    assert (tmp_path / bees / "adapter_model.safetensors").is_file()
    with pytest.raises(ConfigError, match="makes no single adapter"):
        export_question(SnapshotView(baked), AskRequest("Who?", rule="rag-token"), tmp_path)


def test_the_table_holds_every_matrix(baked, tmp_path):
    store, rows = Store(baked), manifest(baked)
    assert export_table(SnapshotView(baked), tmp_path) == len(rows)
    (file,) = tmp_path.iterdir()
    table = {
        (r["document"], r["position"], r["module"]): r for r in pq.read_table(file).to_pylist()
    }
    assert len(table) == len(rows) * 2 * 3
    for row in rows:
        for module, (a_ri, b_or) in store.adapters.read(row.adapter.file).factors.items():
            got = table[row.document, row.position, module]
            assert np.array_equal(
                np.reshape(got["lora_A"], (got["rank"], got["in_features"])), a_ri
            )
            assert np.array_equal(
                np.reshape(got["lora_B"], (got["out_features"], got["rank"])), b_or
            )


def test_an_unknown_or_unbaked_document_is_refused(bake, corpus, store, tmp_path):
    bake(corpus, store, max_passages=0)
    with pytest.raises(InputError, match=r"did you mean 'bees\.md'"):
        export(store, "bee.md", tmp_path / "out")
    with pytest.raises(InputError, match="no adapter; bake again, with no --max-passages"):
        export(store, "bees.md", tmp_path / "out")
    with pytest.raises(InputError, match="has no adapter; bake again"):
        export_question(SnapshotView(store), AskRequest("Who?"), tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("limit", [16, 2])
def test_a_document_of_several_adapters_is_refused_with_a_bake_that_gives_it_one(
    bake, store, tmp_path, capsys, limit
):
    sections = [f"# Berth {n}\n\n{'Oskar moors the ferry here. ' * 2}" for n in range(4)]
    corpus = write(tmp_path / "corpus", {"m.md": "\n\n".join(sections)})
    settings = {"chunking.words": 10, "train.document_passages": limit}
    bake(corpus, store, settings)
    command = ["export", f"--store={store}", "--document=m.md", f"--out={tmp_path / 'out'}"]
    assert run(command) == 3
    assert not (tmp_path / "out").exists()
    advised = dict(re.findall(r"--set (\S+)=(\S+)", capsys.readouterr().err))
    bake(corpus, store, settings | advised, allow_retrain=True)
    assert run(command) == 0


def test_no_other_adapter_stands_in_for_an_unbaked_passage(bake, corpus, store, tmp_path, caplog):
    bake(corpus, store, {"source.never_bake": "bees.md", "ask.retriever": "bm25"})
    write(corpus, {"hive.txt": "Oskar keeps hives."})
    bake(corpus, store)
    with pytest.raises(InputError, match=r"'bees\.md', has no adapter; it matches source\.never"):
        export_question(SnapshotView(store), AskRequest("Who keeps fuzzy bumblebees?"), tmp_path)
    assert export_table(SnapshotView(store), tmp_path) == 3
    assert "left out the passages that have no adapter: 1" in caplog.text


def test_a_models_own_folder_is_not_overwritten(baked, base_model, tmp_path):
    with pytest.raises(ConfigError, match="holds a model"):
        export(baked, "bees.md", shutil.copytree(base_model, tmp_path / "model"))


@pytest.mark.parametrize("model_type", tiny.ARCHITECTURES)
def test_every_architectures_matrices_get_the_names_that_llama_cpp_loads(model_type, tmp_path):
    adapter = tiny.random_adapter(tiny.causal_model(model_type), 0)
    write_gguf(adapter, model_type, "tiny", tmp_path / "adapter.gguf")
    kinds = ["up", "down"] if model_type in ("phi", "phi3") else ["gate", "up", "down"]
    assert {tensor.name for tensor in GGUFReader(tmp_path / "adapter.gguf").tensors} == {
        f"blk.{n}.ffn_{kind}.weight.lora_{side}" for n in (0, 1) for kind in kinds for side in "ab"
    }


def test_a_folders_gguf_file_always_holds_its_latest_adapter(baked, tmp_path):
    for document, format in [("lamp.txt", "gguf"), ("bees.md", "peft")]:
        options = [f"--document={document}", f"--format={format}", f"--out={tmp_path}"]
        assert run(["export", f"--store={baked}", *options]) == 0
        reader = GGUFReader(tmp_path / "adapter.gguf")
        ours = {tensor.name: tensor.data for tensor in reader.tensors}
        pefts = load_file(tmp_path / "adapter_model.safetensors")
        assert np.array_equal(
            ours["blk.1.ffn_down.weight.lora_b"],
            pefts["base_model.model.model.layers.1.mlp.down_proj.lora_B.weight"],
        )
        config = json.loads((tmp_path / "adapter_config.json").read_text())
        assert reader.fields["adapter.lora.alpha"].contents() == config["lora_alpha"]
