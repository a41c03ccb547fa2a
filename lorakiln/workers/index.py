"""Builds the index. A task's inputs are the embeddings of every part, in order.

`earlier` is the last index, and then the embeddings that it was built from.
"""

from lorakiln.schemas.results import Device
from lorakiln.schemas.work import Advance, Outcome, StageContext, Task
from lorakiln.store.index import has_gpu, put_index
from lorakiln.store.store import Store


class IndexWorker:
    def __init__(self, context: StageContext) -> None:
        self._store = Store(context.store)
        self.device = Device("cuda" if has_gpu() else "cpu", "float32")

    def __call__(self, tasks: list[Task], advance: Advance, until: float) -> list[Outcome]:
        (task,) = tasks
        file = put_index(self._store, task.inputs, task.earlier)
        advance(1)
        return [Outcome(task.key, file=file)]
