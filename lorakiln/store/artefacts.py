"""Stores each augmentation and adapter as one file, named by its key, as soon as it is made."""

import json
from dataclasses import asdict

import pyarrow as pa
import safetensors.numpy

from lorakiln.schemas.adapter import Adapter, Matrix
from lorakiln.schemas.config import Model
from lorakiln.schemas.errors import DamagedError, brief
from lorakiln.schemas.keys import checksum
from lorakiln.schemas.records import Augmentation, File, Fit, Pair, StoredAdapter
from lorakiln.schemas.tables import AUGMENTATION
from lorakiln.store.files import Files, describe
from lorakiln.store.migrations import with_kind


def augmentation_name(key: str) -> str:
    return f"augmentations/{key[:2]}/{key}.parquet"


def adapter_name(key: str) -> str:
    return f"adapters/{key[:2]}/{key}.safetensors"


class Augmentations:
    def __init__(self, files: Files) -> None:
        self._files = files

    def has(self, key: str) -> bool:
        """Says whether the augmentation is stored, and raises if it is damaged."""
        return self._files.exists(augmentation_name(key)) and bool(self.read(key))

    def put(self, key: str, augmentation: Augmentation) -> None:
        table = pa.Table.from_pylist([asdict(augmentation)], AUGMENTATION)
        self._files.put_table(augmentation_name(key), table)

    def read(self, key: str) -> Augmentation:
        table = self._files.read_table(augmentation_name(key))
        try:
            (row,) = table.to_pylist()
            pairs = {name: [Pair(**p) for p in row.get(name, [])] for name in ("pairs", "probes")}
            return Augmentation(**with_kind(row | pairs))
        except (ValueError, TypeError) as error:
            raise self._files.damaged(augmentation_name(key), brief(error)) from error


class Adapters:
    def __init__(self, files: Files) -> None:
        self._files = files

    def find(self, key: str) -> StoredAdapter | None:
        """Returns the stored adapter, if any, checked by its header as no manifest has it yet."""
        if (data := self._files.read_if_there(name := adapter_name(key))) is None:
            return None
        try:
            header, matrices = header_of(data), _checksum(safetensors.numpy.load(data))
            if header.get("matrices", matrices) != matrices:
                raise ValueError("its matrices aren't those that were written")
            return StoredAdapter(describe(name, data), Fit(**json.loads(header["fit"])))
        except (safetensors.SafetensorError, ValueError, KeyError, TypeError) as error:
            raise self._files.damaged(name, brief(error)) from error

    def text_key(self, name: str) -> str | None:
        """Returns the key of the passage that the adapter was trained on, if its header says."""
        try:
            return header_of(self._files.read(name))["text_key"] or None
        except (DamagedError, ValueError, KeyError, TypeError):
            return None

    def put(
        self, key: str, adapter: Adapter, fit: Fit, base: Model, text_key: str = ""
    ) -> StoredAdapter:
        """Writes the adapter, and returns what is then stored, which may be an earlier writer's."""
        header = {
            "format": "pt",
            "lora_config": json.dumps(adapter.peft_config(base.model, base.revision)),
            "fit": json.dumps(asdict(fit)),
            "text_key": text_key,
            "matrices": _checksum(tensors := adapter.peft_tensors()),
        }
        name, data = adapter_name(key), safetensors.numpy.save(tensors, header)
        earlier = None if self._files.create(name, data) else self.find(key)
        return earlier or StoredAdapter(describe(name, data), fit)

    def read(self, file: File) -> Adapter:
        data = self._files.read(file)
        config = json.loads(header_of(data)["lora_config"])
        return Adapter.from_peft(safetensors.numpy.load(data), config)


def _checksum(tensors: dict[str, Matrix]) -> str:
    return checksum(b"".join(tensors[name].tobytes() for name in sorted(tensors)))


def header_of(data: bytes) -> dict[str, str]:
    """Parses the safetensors metadata, which the library reads only from files on disk."""
    size = int.from_bytes(data[:8], "little")
    return json.loads(data[8 : 8 + size])["__metadata__"]
