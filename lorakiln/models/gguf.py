"""Writes an adapter in llama.cpp's format."""

import re
from contextlib import closing
from pathlib import Path

import numpy as np
from gguf import MODEL_ARCH, MODEL_ARCH_NAMES, GGUFType, GGUFWriter, Keys, get_tensor_name_map

from lorakiln.schemas.adapter import Adapter
from lorakiln.schemas.errors import ConfigError

_RENAMED = {"mistral": "llama", "gemma3_text": "gemma3", "phi": "phi2", "gpt_neox": "gptneox"}
"""The model types that llama.cpp knows by another name."""
_ARCHITECTURES: dict[str, MODEL_ARCH] = {name: each for each, name in MODEL_ARCH_NAMES.items()}
_FEED_FORWARD = re.compile(r"blk\.\d+\.ffn_(gate|up|down)")


def write_gguf(adapter: Adapter, model_type: str, name: str, path: Path) -> None:
    """Writes the matrices as they are: llama.cpp reorders only attention's, which have no LoRA."""
    architecture = _RENAMED.get(model_type, model_type)
    names = {}
    if known := _ARCHITECTURES.get(architecture):
        # A layer has several adapted modules, so there are fewer layers than this.
        table = get_tensor_name_map(known, len(adapter.factors))
        names = {module: table.get_name(module) or "" for module in adapter.factors}
    if not (names and all(map(_FEED_FORWARD.fullmatch, names.values()))):
        raise ConfigError(
            f"llama.cpp lays out a model of type {model_type} in its own way, so this adapter "
            "can't be written as GGUF; export it with --format peft"
        )
    with closing(GGUFWriter(path, architecture)) as writer:
        writer.add_type(GGUFType.ADAPTER)
        writer.add_name(name)
        writer.add_string(Keys.Adapter.TYPE, "lora")
        writer.add_float32(Keys.Adapter.LORA_ALPHA, adapter.alpha)
        for module, factors in adapter.factors.items():
            for side, matrix in zip("ab", factors, strict=True):
                tensor = np.ascontiguousarray(matrix, np.float32)
                writer.add_tensor(f"{names[module]}.weight.lora_{side}", tensor)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
