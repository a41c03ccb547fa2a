"""Workers without models, for benchmarks/scale.py. They write to the store as the real ones do."""

import numpy as np

from lorakiln.schemas.adapter import Adapter, Factors, Matrix
from lorakiln.schemas.records import Augmentation, Fit, Pair, Passage
from lorakiln.schemas.results import Device
from lorakiln.schemas.work import Advance, Outcome, StageContext, Task
from lorakiln.store.store import Store
from lorakiln.workers.embed import EmbedWorker

DIMENSION = 384
_BASIS_LD = np.random.default_rng(0).normal(size=(48, DIMENSION)).astype(np.float32)
_TOPICS_TL = np.random.default_rng(1).normal(size=(2000, 48)).astype(np.float32)


def vectors(count: int, seed: int) -> Matrix:
    """Like text's embeddings, they fill few dimensions, in topics that overlap."""
    dice = np.random.default_rng(seed)
    near_nl = _TOPICS_TL[dice.integers(len(_TOPICS_TL), size=count)]
    vectors_nd = (near_nl + dice.standard_normal(near_nl.shape, np.float32)) @ _BASIS_LD
    vectors_nd += 3 * dice.standard_normal(vectors_nd.shape, np.float32)
    return vectors_nd / np.linalg.norm(vectors_nd, axis=1, keepdims=True)


class Embedding(EmbedWorker):
    @property
    def _embedder(self) -> "Embedding":
        return self

    def passages(self, passages: list[Passage]) -> list[Matrix]:
        return list(vectors(len(passages), int(passages[0].key, 16))[:, None])


class Augmenting:
    device = Device("cpu", "float32")

    def __init__(self, context: StageContext) -> None:
        self._store, self._context, self._keys = Store(context.store), context, context.keys

    def __call__(self, tasks: list[Task], advance: Advance, until: float) -> list[Outcome]:
        files = {task.inputs[0] for task in tasks}
        passages = {p.key: p for file in files for p in self._store.parts.passages(file)}
        for passage in (passages[task.key] for task in tasks):
            made = Augmentation(passage.title, passage.text, [], [Pair("Who?", "She")])
            self._store.augmentations.put(self._keys.augmentation(passage.key), made)
        advance(len(tasks))
        return [Outcome(task.key) for task in tasks]


class Training(Augmenting):
    def __call__(self, tasks: list[Task], advance: Advance, until: float) -> list[Outcome]:
        matrix, fit = np.ones((1, 96), np.float16), Fit(1, 1.0, 0.1, 1, 9)
        adapter, base = (
            Adapter(1, {"up_proj": Factors(matrix, matrix.T)}),
            self._context.config.base,
        )
        stored = [
            self._store.adapters.put(self._keys.adapter(task.key), adapter, fit, base, task.key)
            for task in tasks
        ]
        advance(len(tasks))
        return [Outcome(t.key, 9, s.file, s.fit) for t, s in zip(tasks, stored, strict=True)]
