"""llama.cpp's server, and SmolLM2 in its format: conda-forge's build comes with no converter."""

import json
import subprocess
from contextlib import closing

from gguf import MODEL_ARCH, GGUFWriter, TokenType, get_tensor_name_map
from safetensors.torch import load_file

from lorakiln.models.hub import find_model
from lorakiln.schemas.config import Model
from tests.infra.slow.rig import TOOLS, model_server


def converted(name, path):
    folder = find_model(Model(model=name)).folder
    config = json.loads((folder / "config.json").read_text())
    heads = {"attn_q": config["num_attention_heads"], "attn_k": config["num_key_value_heads"]}
    names = get_tensor_name_map(MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    with closing(GGUFWriter(path, "llama")) as writer:
        writer.add_block_count(config["num_hidden_layers"])
        writer.add_context_length(config["max_position_embeddings"])
        writer.add_embedding_length(config["hidden_size"])
        writer.add_feed_forward_length(config["intermediate_size"])
        writer.add_head_count(heads["attn_q"])
        writer.add_head_count_kv(heads["attn_k"])
        writer.add_rope_freq_base(config["rope_theta"])
        writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
        _add_tokenizer(writer, folder, config)
        for key, weight in load_file(folder / "model.safetensors").items():
            theirs = names[key.removesuffix(".weight")]
            # transformers rotates the two halves of a head, and llama.cpp its adjacent pairs.
            if count := heads.get(theirs.rpartition(".")[2]):
                weight = weight.unflatten(0, (count, 2, -1)).transpose(1, 2).flatten(0, 2)
            writer.add_tensor(f"{theirs}.weight", weight.float().numpy())
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
    return path


def quantized(model):
    """In 8 bits, as users run an augmenter."""
    path = model.with_suffix(".q8.gguf")
    subprocess.run([TOOLS / "llama/bin/llama-quantize", model, path, "Q8_0"], check=True)
    model.unlink()
    return path


def _add_tokenizer(writer, folder, config):
    tokenizer = json.loads((folder / "tokenizer.json").read_text())
    vocabulary, merges = tokenizer["model"]["vocab"], tokenizer["model"]["merges"]
    tokens = sorted(vocabulary, key=vocabulary.get)
    special = {token["content"] for token in tokenizer["added_tokens"]}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types(
        [TokenType.CONTROL if t in special else TokenType.NORMAL for t in tokens]
    )
    writer.add_token_merges(merges)
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)
    settings = json.loads((folder / "tokenizer_config.json").read_text())
    writer.add_chat_template(settings["chat_template"])


def llama_server(model, *options):
    # One thread, since its threads spin while they wait for a core.
    command = [TOOLS / "llama/bin/llama-server", "--offline", "--threads", "1", "--model", model]
    return model_server([*command, *options])
