"""Which projections a model gets adapters on, and which way it is run, are measured."""

import pytest
import torch
from transformers import AutoConfig, AutoModelForCausalLM

from lorakiln import ConfigError, RefusedError
from lorakiln.experiments.tracing import analyze
from lorakiln.generation.model_runner import ModelRunner
from lorakiln.generation.plain import PlainDecoder
from lorakiln.generation.scheduler import Scheduler
from lorakiln.generation.sequence import Prompt
from lorakiln.models.chat import Chat
from lorakiln.models.compute import ComputeThread
from lorakiln.models.gguf import write_gguf
from lorakiln.models.loading import load_language_model
from lorakiln.models.lora import AdapterLayout
from lorakiln.models.ops.fused import fuse_layers
from lorakiln.models.ops.int8 import Int8Linear
from lorakiln.models.projections import find_projections
from lorakiln.training.model import PackedModel
from tests import tiny

CHAT = Chat(tiny.tokenizer())
GATED = ["mlp.gate_proj", "mlp.up_proj", "mlp.down_proj"]
DENSE = ["mlp.dense_h_to_4h", "mlp.dense_4h_to_h"]
ATTENTION = [f"self_attn.{name}_proj" for name in "qkvo"]
PROJECTIONS = dict.fromkeys([*tiny.ARCHITECTURES, "olmo2", "cohere"], GATED) | {
    "phi": ["mlp.fc1", "mlp.fc2"],
    "phi3": ["mlp.gate_up_proj", "mlp.down_proj"],
    "gpt2": ["mlp.c_fc", "mlp.c_proj"],
    "opt": ["fc1", "fc2"],
    **dict.fromkeys(["gpt_neox", "falcon", "bloom"], DENSE),
    **dict.fromkeys(["mixtral", "gpt_oss"], ATTENTION),
    "qwen2_moe": [name.replace(".", ".shared_expert.") for name in GATED],
    "mamba": ["mixer.in_proj", "mixer.x_proj"],
    "granitemoehybrid": ["shared_mlp.input_linear", "shared_mlp.output_linear"],
}
PLAIN = {"falcon", "bloom", "gpt_oss", "mamba", "granitemoehybrid"}


@pytest.mark.parametrize("family", PROJECTIONS)
def test_each_family_gets_its_projections_and_its_path_in_bfloat16(family, tmp_path):
    model = load_language_model(tiny.save(tiny.family(family), tmp_path), "bfloat16")
    packed = PackedModel(model)
    first_layer = [name.partition(".0.")[2] for name in packed.layout.shapes if ".0." in name]
    assert first_layer == PROJECTIONS[family]
    assert len(packed.layout.shapes) == 2 * len(first_layer)
    assert packed.packs == (family not in PLAIN), packed.device.fallback


def test_engines_get_short_names_unless_those_would_match_more():
    def config(family):
        return tiny.random_adapter(tiny.family(family), 0).peft_config("base", None)

    assert config("llama")["target_modules"] == ["down_proj", "gate_proj", "up_proj"]
    assert "fan_in_fan_out" not in config("llama")
    assert config("gpt2")["target_modules"][1] == "transformer.h.0.mlp.c_proj"


def test_a_vision_tower_is_left_alone(tmp_path):
    text = tiny.family("gemma3_text").config.to_dict()
    vision = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1}
    vision |= {"num_attention_heads": 1, "image_size": 32}
    config = AutoConfig.for_model("gemma3", text_config=text, vision_config=vision)
    folder = tiny.save(AutoModelForCausalLM.from_config(config), tmp_path)
    packed = PackedModel(load_language_model(folder, "float32"))
    assert packed.packs
    assert ["language_model" in name for name in packed.layout.shapes] == [True] * 6
    assert ModelRunner.from_folder(folder, "float32", None).context_length == 2048


def test_a_window_that_only_a_mask_has_is_kept_however_long():
    def model():
        chunked = {"attention_chunk_size": 1000, "moe_layers": [], "intermediate_size_mlp": 96}
        return tiny.causal_model("llama4_text", **chunked)

    assert not PackedModel(model()).packs
    runner = ModelRunner(model(), CHAT, None)
    assert runner.plain
    assert runner.model.config.attention_chunk_size == 1000


def test_a_projection_that_is_more_than_a_product_is_refused():
    class Doubling(torch.nn.Linear):
        def forward(self, x):
            return 2 * super().forward(x)

    model = tiny.causal_model()
    model.model.layers[1].mlp.down_proj.__class__ = Doubling
    with pytest.raises(ConfigError, match="differs from PEFT"):
        PackedModel(model)


@pytest.mark.parametrize("head_size", [16, 32], ids=["in torch", "in the kernels' layers"])
def test_int8_that_loses_the_gradient_is_undone(monkeypatch, head_size):
    monkeypatch.setattr("lorakiln.models.ops.training_layers._Pass.backward", lambda _, dx, w: -w)
    monkeypatch.setattr(Int8Linear, "input_gradient", lambda self, dy: -dy @ self.weight)
    packed = PackedModel(tiny.causal_model(head_dim=head_size), None, range(3, 30))
    assert (packed.packs, packed.device.precision) == (True, "float32")
    assert not any(isinstance(module, Int8Linear) for module in packed.base.modules())


@torch.inference_mode()
def test_a_caller_may_be_in_inference_mode(base_model):
    assert not ModelRunner.from_folder(base_model, "float32", None).plain


def test_a_lack_of_memory_is_not_the_models_fault():
    def fail(*_):
        raise torch.OutOfMemoryError("CUDA out of memory")

    (model := tiny.causal_model()).lm_head.register_forward_hook(fail)
    with pytest.raises(torch.OutOfMemoryError):
        find_projections(model)


@pytest.mark.parametrize(("family", "fused"), [("olmo2", True), ("cohere", False)])
def test_only_a_norm_that_is_an_rms_norm_is_fused(family, fused):
    norm = (model := tiny.family(family)).model.norm
    fuse_layers(model)
    assert (model.model.norm is not norm) == fused


@pytest.mark.parametrize("cache_is_right", [True, False])
def test_plain_decoding_uses_the_models_cache_if_that_is_right(cache_is_right):
    model, lengths = tiny.family("bloom"), []

    def drop_cache(_, args, kwargs):
        return args, {k: v for k, v in kwargs.items() if k not in ("cache", "past_key_values")}

    if not cache_is_right:
        model.register_forward_pre_hook(drop_cache, with_kwargs=True)
    runner = ModelRunner(model, CHAT, None)
    model.get_input_embeddings().register_forward_hook(lambda _, x, y: lengths.append(y.shape[1]))
    (seq,) = Scheduler(runner, ComputeThread()).complete([Prompt([5, 6, 7], [[]], 3)])
    assert lengths == ([3, 1, 1] if cache_is_right else [3, 4, 5])
    assert seq.output_tokens == tiny.greedy([tiny.family("bloom")], [1], [5, 6, 7], 3)[0]
    assert isinstance(runner.plain, PlainDecoder)
    assert not runner.plain._caches


def test_what_a_family_cannot_do_is_said(tmp_path):
    adapter = tiny.random_adapter(tiny.family("mixtral"), 0)
    for model_type in ("llama", "granitemoehybrid"):
        with pytest.raises(ConfigError, match="--format peft"):
            write_gguf(adapter, model_type, "tiny", tmp_path / "adapter.gguf")
    with pytest.raises(RefusedError, match="disagree about the projection"):
        AdapterLayout(tiny.causal_model()).from_adapter(adapter)
    with pytest.raises(ConfigError, match=r"unset ask\.trigger"):
        analyze(ModelRunner(tiny.family("bloom"), CHAT, None), [5, 6], [])
