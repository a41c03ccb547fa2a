"""Workers without models, for benchmarks/scale.py."""

import numpy as np

from lorakiln.schemas.adapter import Matrix
from lorakiln.schemas.records import Fit, Passage
from lorakiln.schemas.results import Device
from lorakiln.schemas.work import Advance, Outcome, StageContext, Task
from lorakiln.store.artefacts import adapter_name
from lorakiln.store.files import describe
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
    """Writes nothing, or else a million passages would time the disk's four million syncs."""

    device = Device("cpu", "float32")

    def __init__(self, context: StageContext) -> None:
        self._keys = context.keys

    def __call__(self, tasks: list[Task], advance: Advance, until: float) -> list[Outcome]:
        advance(len(tasks))
        return list(map(self._outcome, tasks))

    def _outcome(self, task: Task) -> Outcome:
        return Outcome(task.key)


class Training(Augmenting):
    def _outcome(self, task: Task) -> Outcome:
        name = adapter_name(self._keys.adapter(task.key))
        return Outcome(task.key, 9, describe(name, name.encode()), Fit(1, 1.0, 0.1, 1, 9))


def pdf(pages: list[list[str]]) -> bytes:
    """Returns a PDF with these lines on its pages."""
    kids = " ".join(f"{4 + 2 * n} 0 R" for n in range(len(pages)))
    objects = [
        "<</Type/Catalog/Pages 2 0 R>>",
        f"<</Type/Pages/Kids[{kids}]/Count {len(pages)}>>",
        "<</Type/Font/Subtype/Type1/BaseFont/Helvetica>>",
    ]
    for n, lines in enumerate(pages):
        text = "BT /F 10 Tf 13 TL 60 760 Td " + " ".join(f"({line})'" for line in lines) + " ET"
        fonts = "/Resources<</Font<</F 3 0 R>>>>"
        objects += [
            f"<</Type/Page/Parent 2 0 R/MediaBox[0 0 595 842]{fonts}/Contents {5 + 2 * n} 0 R>>",
            f"<</Length {len(text)}>>\nstream\n{text}\nendstream",
        ]
    body, table = "%PDF-1.4\n", f"xref\n0 {len(objects) + 1}\n0000000000 65535 f \n"
    for number, each in enumerate(objects, 1):
        table += f"{len(body):010} 00000 n \n"
        body += f"{number} 0 obj\n{each}\nendobj\n"
    trailer = f"trailer\n<</Size {len(objects) + 1}/Root 1 0 R>>\nstartxref\n{len(body)}\n%%EOF\n"
    return (body + table + trailer).encode()
