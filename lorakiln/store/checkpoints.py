"""Stores the checkpoints of one data-parallel training run, until its adapter is written."""

import safetensors
import safetensors.numpy

from lorakiln.schemas.adapter import Matrix
from lorakiln.schemas.errors import StoreError, brief
from lorakiln.store.files import Files


class Checkpoints:
    def __init__(self, files: Files, folder: str) -> None:
        self._files, self._folder = files, folder

    def put(self, step: int, tensors: dict[str, Matrix]) -> None:
        """Writes a checkpoint, and then deletes those before it."""
        self._files.create(self._name(step), safetensors.numpy.save(tensors))
        for earlier in self._files.numbers(self._folder):
            if earlier < step:
                self._files.delete(self._name(earlier))

    def last_step(self) -> int:
        """Returns the step of the newest checkpoint, or 0."""
        return self._files.highest(self._folder)

    def read(self, step: int) -> dict[str, Matrix]:
        try:
            return safetensors.numpy.load(self._files.read(self._name(step)))
        except safetensors.SafetensorError as error:
            where = self._files.absolute(self._name(step))
            raise StoreError(f"{where} is damaged ({brief(error)}); delete it") from error

    def clear(self) -> None:
        """Deletes the whole folder."""
        for name in list(self._files.names(self._folder)):
            self._files.delete(name)

    def _name(self, step: int) -> str:
        return f"{self._folder}/{step:08}.safetensors"
