"""Augmentations and adapters: one file each, named by its key, written as soon as it is made."""

import json
from dataclasses import asdict

import pyarrow as pa
import safetensors.numpy

from lorakiln.schemas.adapter import Adapter
from lorakiln.schemas.config import Model
from lorakiln.schemas.errors import StoreError, brief
from lorakiln.schemas.records import Augmentation, File, Fit, Pair, StoredAdapter
from lorakiln.schemas.tables import AUGMENTATION
from lorakiln.store.files import Files, describe


class Augmentations:
    def __init__(self, files: Files) -> None:
        self._files = files

    def has(self, key: str) -> bool:
        return self._files.exists(self._name(key))

    def put(self, key: str, augmentation: Augmentation) -> None:
        table = pa.Table.from_pylist([asdict(augmentation)], AUGMENTATION)
        self._files.put_table(self._name(key), table)

    def read(self, key: str) -> Augmentation:
        (row,) = self._files.read_table(self._name(key)).to_pylist()
        pairs = {name: [Pair(**pair) for pair in row.get(name, [])] for name in ("pairs", "probes")}
        return Augmentation(**row | pairs)

    def _name(self, key: str) -> str:
        return f"augmentations/{key[:2]}/{key}.parquet"


class Adapters:
    def __init__(self, files: Files) -> None:
        self._files = files

    def find(self, key: str) -> StoredAdapter | None:
        name = self._name(key)
        if not self._files.exists(name):
            return None
        data = self._files.read(name)
        try:
            safetensors.deserialize(data)
            return StoredAdapter(describe(name, data), Fit(**json.loads(_header(data)["fit"])))
        except (safetensors.SafetensorError, ValueError, KeyError) as error:
            where = self._files.absolute(name)
            raise StoreError(f"{where} is damaged ({brief(error)}); delete it") from error

    def put(self, key: str, adapter: Adapter, fit: Fit, base: Model) -> StoredAdapter:
        """Returns what the store holds afterwards, which may be an earlier writer's adapter."""
        header = {
            "format": "pt",
            "lora_config": json.dumps(adapter.peft_config(base.model, base.revision)),
            "fit": json.dumps(asdict(fit)),
        }
        name, data = self._name(key), safetensors.numpy.save(adapter.peft_tensors(), header)
        earlier = None if self._files.create(name, data) else self.find(key)
        return earlier or StoredAdapter(describe(name, data), fit)

    def read(self, file: File) -> Adapter:
        data = self._files.read(file)
        config = json.loads(_header(data)["lora_config"])
        return Adapter.from_peft(safetensors.numpy.load(data), config)

    def _name(self, key: str) -> str:
        return f"adapters/{key[:2]}/{key}.safetensors"


def _header(data: bytes) -> dict[str, str]:
    """The safetensors library reads metadata only from files on disk."""
    size = int.from_bytes(data[:8], "little")
    return json.loads(data[8 : 8 + size])["__metadata__"]
