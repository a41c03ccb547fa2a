"""Stores warm-ups' examples and checkpoints, and the numbered log that says which is current."""

from dataclasses import asdict, replace

import pyarrow as pa
from pydantic import TypeAdapter

from lorakiln.schemas.errors import StoreError, brief
from lorakiln.schemas.records import Example, File, Warmup
from lorakiln.schemas.tables import EXAMPLES
from lorakiln.store.checkpoints import Checkpoints
from lorakiln.store.files import Files

_RECORD = TypeAdapter(Warmup)
_LOG = "warmups/log"


class Warmups:
    def __init__(self, files: Files) -> None:
        self._files = files

    def latest(self) -> Warmup | None:
        if not (number := self._files.highest(_LOG)):
            return None
        name = f"{_LOG}/{number:08}.json"
        try:
            return _RECORD.validate_json(self._files.read(name))
        except ValueError as error:
            raise StoreError(f"{self._files.absolute(name)} is damaged: {brief(error)}") from error

    def publish(self, warmup: Warmup) -> None:
        """Makes the warm-up the current one. Of two concurrent calls, the higher number wins."""
        while self.latest() != warmup:
            name = f"{_LOG}/{self._files.highest(_LOG) + 1:08}.json"
            self._files.create(name, _RECORD.dump_json(warmup, indent=1))

    def put_examples(self, key: str, examples: list[Example]) -> File:
        return self._put(f"warmups/{key}/work/examples.parquet", examples)

    def put_questions(self, key: str, examples: list[Example]) -> File:
        """Stores the examples without their texts, which an erase could not take out of them."""
        bare = [replace(example, texts=[]) for example in examples]
        return self._put(f"warmups/{key}/questions.parquet", bare)

    def work(self, key: str) -> Checkpoints:
        """Returns the folder that has its checkpoints, and its examples with their texts."""
        return Checkpoints(self._files, f"warmups/{key}/work")

    def examples(self, file: File | str) -> list[Example]:
        return [Example(**row) for row in self._files.read_table(file).to_pylist()]

    def _put(self, name: str, examples: list[Example]) -> File:
        table = pa.Table.from_pylist(list(map(asdict, examples)), EXAMPLES)
        return self._files.put_table(name, table)
