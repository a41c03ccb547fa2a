"""Stores augmentations, adapters, corrections and encoders, each as one file."""

import json
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import asdict

import pyarrow as pa
import safetensors.numpy

from lorakiln.schemas.adapter import Adapter, Matrix
from lorakiln.schemas.config import Model
from lorakiln.schemas.errors import DamagedError, brief
from lorakiln.schemas.keys import checksum, digest
from lorakiln.schemas.records import Augmentation, File, Fit, Pair, StoredAdapter, StoredCorrection
from lorakiln.schemas.tables import AUGMENTATION, CORRECTIONS
from lorakiln.store import migrations
from lorakiln.store.files import Files, describe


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
            (row,) = map(migrations.augmentation, table.to_pylist())
            row |= {name: [Pair(**p) for p in row[name]] for name in ("pairs", "probes")}
            return Augmentation(**row)
        except (ValueError, KeyError, TypeError) as error:
            raise self._files.damaged(augmentation_name(key), brief(error)) from error

    def may_hide_a_failure(self, key: str) -> bool:
        return migrations.may_hide_a_failure(self._files.read_table(augmentation_name(key)))


class Adapters:
    def __init__(self, files: Files) -> None:
        self._files = files

    def find(self, key: str) -> StoredAdapter | None:
        """Returns the stored adapter, if any, checked by its header as no manifest has it yet."""
        if (data := self._files.read_if_there(name := adapter_name(key))) is None:
            return None
        try:
            matrices = _checksum(safetensors.numpy.load(data))
            header = migrations.adapter_header(_header(data), matrices)
            if header["matrices"] != matrices:
                raise ValueError("its matrices aren't those that were written")
            return StoredAdapter(describe(name, data), Fit(**json.loads(header["fit"])))
        except (safetensors.SafetensorError, ValueError, KeyError, TypeError) as error:
            raise self._files.damaged(name, brief(error)) from error

    def text_key(self, name: str) -> str | None:
        """Returns the key of the passage that the adapter was trained on, if its header says."""
        try:
            return _header(self._files.read(name))["text_key"] or None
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
        config = json.loads(_header(data)["lora_config"])
        return Adapter.from_peft(safetensors.numpy.load(data), config)


class Corrections:
    """Stores a snapshot's corrections as one table. Their adapters are stored like any other."""

    def __init__(self, files: Files) -> None:
        self._files = files

    def put(self, corrections: Sequence[StoredCorrection]) -> File | None:
        """Writes the table, unless it would be empty."""
        if not (rows := list(map(asdict, corrections))):
            return None
        table = pa.Table.from_pylist(rows, CORRECTIONS)
        return self._files.put_table(f"corrections/{digest(rows)}.parquet", table)

    def read(self, file: File | str | None) -> list[StoredCorrection]:
        rows = self._files.read_table(file).to_pylist() if file else []
        return [
            StoredCorrection(**row | {"adapter": row["adapter"] and File(**row["adapter"])})
            for row in rows
        ]


class Encoders:
    """Stores tuned query encoders and retrofits, each with what it has learned from."""

    def __init__(self, files: Files) -> None:
        self._files = files

    def put(self, adapter: Adapter, learned: Iterable[str]) -> File:
        """Writes the encoder. `learned` has its documents' versions and hashed ids, for `erase`."""
        header = {"lora_alpha": str(adapter.alpha), "learned": json.dumps(sorted(learned))}
        data = safetensors.numpy.save(adapter.peft_tensors(), header)
        return self._files.put(f"encoders/{checksum(data)[:32]}.safetensors", data)

    def read(self, file: File) -> Adapter:
        data = self._files.read(file)
        config = {"lora_alpha": float(_header(data)["lora_alpha"])}
        return Adapter.from_peft(safetensors.numpy.load(data), config)

    def put_retrofit(self, key: str, weights: Matrix, learned: Iterable[str]) -> None:
        tensors = {"weights": weights}
        header = {"checksum": _checksum(tensors), "learned": json.dumps(sorted(learned))}
        self._files.create(_retrofit_name(key), safetensors.numpy.save(tensors, header))

    def find_retrofit(self, key: str) -> File | None:
        """Returns the retrofit if it is whole. It deletes a damaged one, which frees the name."""
        if (data := self._files.read_if_there(name := _retrofit_name(key))) is None:
            return None
        with suppress(safetensors.SafetensorError, KeyError):
            if _checksum(safetensors.numpy.load(data)) == _header(data)["checksum"]:
                return describe(name, data)
        self._files.delete(name)
        return None

    def read_retrofit(self, file: File) -> Matrix:
        return safetensors.numpy.load(self._files.read(file))["weights"]

    def learned(self, file: File) -> set[str]:
        return set(json.loads(_header(self._files.read(file))["learned"]))


def _retrofit_name(key: str) -> str:
    return f"encoders/{key}.safetensors"


def _checksum(tensors: dict[str, Matrix]) -> str:
    return checksum(b"".join(tensors[name].tobytes() for name in sorted(tensors)))


def _header(data: bytes) -> dict[str, str]:
    """Parses the safetensors metadata, which the library reads only from files on disk."""
    size = int.from_bytes(data[:8], "little")
    return json.loads(data[8 : 8 + size])["__metadata__"]
