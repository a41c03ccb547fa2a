"""Embeds a part's passages. A task's input is that file, and `earlier` has vectors to reuse."""

from functools import cached_property
from typing import TYPE_CHECKING

from lorakiln.models.hub import find_exactly
from lorakiln.schemas.adapter import Matrix
from lorakiln.schemas.results import Device
from lorakiln.schemas.work import Advance, Outcome, StageContext, Task
from lorakiln.store.parts import embeddings_name
from lorakiln.store.store import Store

if TYPE_CHECKING:
    from lorakiln.models.embedder import Embedder


class EmbedWorker:
    def __init__(self, context: StageContext) -> None:
        self._context = context
        self._store = Store(context.store)
        self.device = Device("cuda" if context.gpus else "cpu", "float32")

    def __call__(self, tasks: list[Task], advance: Advance, until: float) -> list[Outcome]:
        outcomes = []
        for task in tasks:
            outcomes.append(self._embed(task))
            advance(1)
        return outcomes

    def _embed(self, task: Task) -> Outcome:
        parts, key_of = self._store.parts, self._context.keys.embedding
        passages = parts.passages(task.inputs[0])
        keys = [key_of(passage.key) for passage in passages]
        missing = dict(zip(keys, passages, strict=True))
        vectors: dict[str, Matrix] = {}
        for earlier in task.earlier:
            for key, vector in zip(*parts.embeddings(earlier), strict=True):
                if missing.pop(key, None):
                    vectors[key] = vector.copy()
        if missing:
            vectors.update(zip(missing, self._embedder.passages([*missing.values()]), strict=True))
        name = embeddings_name(task.key)
        return Outcome(task.key, file=parts.put_embeddings(name, keys, [vectors[k] for k in keys]))

    @cached_property
    def _embedder(self) -> "Embedder":
        """Loads the embedder on first use, since a rename or a deletion needs no new vector."""
        from lorakiln.models.embedder import Embedder

        model, fingerprint = self._context.config.embed, self._context.fingerprints.embed
        files = find_exactly(model, fingerprint, "embedder", self._context.stamps)
        return Embedder(files.folder, model)
