"""Shows what a document's adapters were taught, and what each of them now says."""

from collections.abc import Sequence

from lorakiln.answering.snapshot import SnapshotView
from lorakiln.evaluation.metrics import score
from lorakiln.generation.request import GenerationRequest
from lorakiln.schemas.records import Augmentation, Hit, ManifestRow, Pair
from lorakiln.schemas.scores import InspectedPair, InspectedPassage


def inspect_document(view: SnapshotView, document: str) -> list[InspectedPassage]:
    return [_inspect(view, row) for row in view.catalog.document(document)]


def _inspect(view: SnapshotView, row: ManifestRow) -> InspectedPassage:
    hit, store = view.catalog.hit(row.vector_id), view.store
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
        pairs=_inspected_pairs(view, hit, augmentation.pairs),
        probes=_inspected_pairs(view, hit, augmentation.probes),
    )


def _inspected_pairs(view: SnapshotView, hit: Hit, pairs: Sequence[Pair]) -> list[InspectedPair]:
    if not (hit.adapter and pairs):
        return [InspectedPair(pair.question, pair.answer, None, False) for pair in pairs]
    requests = [GenerationRequest(pair.question, hits=[hit]) for pair in pairs]
    replies = view.generator.generate(requests, view.settings.max_tokens)
    return [
        InspectedPair(pair.question, pair.answer, r.text, score(r.text, [pair.answer]).exact_match)
        for pair, r in zip(pairs, replies, strict=True)
    ]
