"""The examples and checkpoints of warm-ups, and the numbered log that says which is current."""

import re
from dataclasses import asdict

import pyarrow as pa
import safetensors
import safetensors.numpy
from pydantic import TypeAdapter

from lorakiln.schemas.adapter import Matrix
from lorakiln.schemas.errors import StoreError, brief
from lorakiln.schemas.records import Example, File, Warmup
from lorakiln.schemas.tables import EXAMPLES
from lorakiln.store.files import Files

_RECORD = TypeAdapter(Warmup)
_NUMBER = re.compile(r"/(\d{8,})\.(?:json|safetensors)$")
_LOG = "warmups/log"


class Warmups:
    def __init__(self, files: Files) -> None:
        self._files = files

    def latest(self) -> Warmup | None:
        if not (number := self._highest(_LOG)):
            return None
        name = f"{_LOG}/{number:08}.json"
        try:
            return _RECORD.validate_json(self._files.read(name))
        except ValueError as error:
            raise StoreError(f"{self._files.absolute(name)} is damaged: {brief(error)}") from error

    def publish(self, warmup: Warmup) -> None:
        """Of two at once, the later number wins."""
        while self.latest() != warmup:
            name = f"{_LOG}/{self._highest(_LOG) + 1:08}.json"
            self._files.create(name, _RECORD.dump_json(warmup, indent=1))

    def put_examples(self, key: str, examples: list[Example]) -> File:
        table = pa.Table.from_pylist(list(map(asdict, examples)), EXAMPLES)
        return self._files.put_table(f"warmups/{key}/examples.parquet", table)

    def examples(self, file: File) -> list[Example]:
        return [Example(**row) for row in self._files.read_table(file).to_pylist()]

    def put_checkpoint(self, key: str, step: int, tensors: dict[str, Matrix]) -> None:
        self._files.create(f"warmups/{key}/{step:08}.safetensors", safetensors.numpy.save(tensors))

    def last_step(self, key: str) -> int:
        """That of the newest checkpoint, or 0."""
        return self._highest(f"warmups/{key}")

    def checkpoint(self, key: str, step: int) -> dict[str, Matrix]:
        name = f"warmups/{key}/{step:08}.safetensors"
        try:
            return safetensors.numpy.load(self._files.read(name))
        except safetensors.SafetensorError as error:
            where = self._files.absolute(name)
            raise StoreError(f"{where} is damaged ({brief(error)}); delete it") from error

    def _highest(self, folder: str) -> int:
        matches = map(_NUMBER.search, self._files.names(folder))
        return max((int(match[1]) for match in matches if match), default=0)
