"""Stores a tuned query encoder: an adapter for the embedder, and what it has learned from."""

import json
from collections.abc import Iterable

import safetensors.numpy

from lorakiln.schemas.adapter import Adapter
from lorakiln.schemas.keys import checksum
from lorakiln.schemas.records import File
from lorakiln.store.artefacts import header_of
from lorakiln.store.files import Files


class Encoders:
    def __init__(self, files: Files) -> None:
        self._files = files

    def put(self, adapter: Adapter, learned: Iterable[str]) -> File:
        """`learned` has each document's version and its hashed id, which `erase` looks for."""
        header = {"lora_alpha": str(adapter.alpha), "learned": json.dumps(sorted(learned))}
        data = safetensors.numpy.save(adapter.peft_tensors(), header)
        return self._files.put(f"encoders/{checksum(data)[:32]}.safetensors", data)

    def read(self, file: File) -> Adapter:
        data = self._files.read(file)
        config = {"lora_alpha": float(header_of(data)["lora_alpha"])}
        return Adapter.from_peft(safetensors.numpy.load(data), config)

    def learned(self, file: File) -> set[str]:
        return set(json.loads(header_of(self._files.read(file))["learned"]))
