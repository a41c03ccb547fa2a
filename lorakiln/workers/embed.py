"""Embeds a part's passages. A task's input is that file, and `earlier` has vectors to reuse."""

from functools import cached_property
from typing import TYPE_CHECKING

from lorakiln.models.hub import find_exactly
from lorakiln.progress import doing
from lorakiln.schemas.adapter import Matrix
from lorakiln.schemas.results import Device
from lorakiln.schemas.work import Advance, Outcome, StageContext, Task
from lorakiln.store.parts import embeddings_name
from lorakiln.store.store import Store

if TYPE_CHECKING:
    from lorakiln.models.embedder import Embedder

_AT_ONCE = 128
"""Progress is reported after so many passages, which fill four of the model's batches."""


class EmbedWorker:
    def __init__(self, context: StageContext) -> None:
        self._context = context
        self._store = Store(context.store)
        self.device = Device("cuda" if context.gpus else "cpu", "float32")

    def __call__(self, tasks: list[Task], advance: Advance, until: float) -> list[Outcome]:
        return [self._embed(task, advance) for task in tasks]

    def _embed(self, task: Task, advance: Advance) -> Outcome:
        parts, key_of = self._store.parts, self._context.keys.embedding
        passages = parts.passages(task.inputs[0])
        keys = [key_of(passage.key) for passage in passages]
        missing = dict(zip(keys, passages, strict=True))
        vectors: dict[str, Matrix] = {}
        for earlier in task.earlier:
            for key, vector in zip(*parts.embeddings(earlier), strict=True):
                if missing.pop(key, None):
                    vectors[key] = vector.copy()
        # Neighbours in this order need little padding.
        queue = sorted(missing, key=lambda key: -len(missing[key].titled))
        size = sum(len(passage.titled) for passage in missing.values())
        for start in range(0, len(queue), _AT_ONCE):
            batch = {key: missing[key] for key in queue[start : start + _AT_ONCE]}
            vectors.update(zip(batch, self._embedder.passages([*batch.values()]), strict=True))
            advance(sum(len(passage.titled) for passage in batch.values()) / size)
        if not missing:
            advance(1)
        name = embeddings_name(task.key)
        return Outcome(task.key, file=parts.put_embeddings(name, keys, [vectors[k] for k in keys]))

    @cached_property
    @doing("loading the model")
    def _embedder(self) -> "Embedder":
        """Loads the embedder on first use, since a rename or a deletion needs no new vector."""
        from lorakiln.models.embedder import Embedder

        model, fingerprint = self._context.config.embed, self._context.fingerprints.embed
        files = find_exactly(model, fingerprint, "embedder", self._context.stamps)
        return Embedder(files.folder, model)
