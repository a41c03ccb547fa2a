"""Shows what a document's adapters were taught, and what each of them now says."""

from collections.abc import Sequence

from lorakiln.evaluation.metrics import mark
from lorakiln.schemas.asking import DEFAULT_MAX_TOKENS
from lorakiln.schemas.records import Augmentation, ManifestRow, Pair
from lorakiln.schemas.scores import InspectedPassage, Recollection
from lorakiln.serving.jobs import Hit, Job
from lorakiln.serving.reader import Reader


def inspect_document(reader: Reader, document: str) -> list[InspectedPassage]:
    return [_inspect(reader, row) for row in reader.catalog.document(document)]


def _inspect(reader: Reader, row: ManifestRow) -> InspectedPassage:
    hit, store = reader.catalog.hit(row.vector_id), reader.store
    augmentation = Augmentation(hit.passage.title, hit.passage.text, [], [])
    if row.adapter or store.augmentations.has(row.augmentation_key):
        augmentation = store.augmentations.read(row.augmentation_key)
    return InspectedPassage(
        position=row.position,
        title=hit.passage.title,
        text=hit.passage.text,
        state=row.state,
        error=row.error,
        adapter_uri=store.files.absolute(row.adapter.file.uri) if row.adapter else None,
        fit=row.adapter.fit if row.adapter else None,
        rewrites=augmentation.rewrites,
        pairs=_recollections(reader, hit, augmentation.pairs),
        probes=_recollections(reader, hit, augmentation.probes),
    )


def _recollections(reader: Reader, hit: Hit, pairs: Sequence[Pair]) -> list[Recollection]:
    if not (hit.adapter and pairs):
        return [Recollection(pair.question, pair.answer, None, False) for pair in pairs]
    jobs = [Job(pair.question, hits=[hit]) for pair in pairs]
    return [
        Recollection(pair.question, pair.answer, r.text, mark(r.text, [pair.answer]).exact_match)
        for pair, r in zip(pairs, reader.answerer.answer(jobs, DEFAULT_MAX_TOKENS), strict=True)
    ]
