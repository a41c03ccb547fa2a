"""Makes the files of an adapter's PEFT folder."""

import json

import safetensors.numpy

from lorakiln.schemas.adapter import Adapter
from lorakiln.schemas.config import Model

WEIGHTS, CONFIG = PEFT_FILES = "adapter_model.safetensors", "adapter_config.json"
"""In the order of writing: engines take a folder for an adapter once it has the config."""


def peft_files(adapter: Adapter, base: Model) -> dict[str, bytes]:
    return {
        WEIGHTS: safetensors.numpy.save(adapter.peft_tensors(), {"format": "pt"}),
        CONFIG: json.dumps(adapter.peft_config(base.model, base.revision), indent=2).encode(),
    }
