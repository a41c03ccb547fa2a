"""Finds the documents that are read differently than before, though nobody has edited them."""

from functools import cache

from lorakiln.corpus.scan import Version
from lorakiln.pipelines.planning.baseline import Baseline
from lorakiln.schemas.config import Recipe


def reread(
    baseline: Baseline, read: dict[str, Version], text_keys: dict[str, list[str]], recipe: Recipe
) -> set[str]:
    """Returns those whose passages differ while their text is the same, or their file untouched."""
    last, old = baseline.snapshot, baseline.documents
    if not last or (last.recipe.chunking, last.recipe.source) != (recipe.chunking, recipe.source):
        return set()
    written = cache(baseline.written)

    def is_unedited(document: str) -> bool:
        version, row = read[document], old[document][0]
        if version.hash == row.document_hash:
            return True
        entry = version.file and version.file.objects.entry(version.file.name)
        stored = min(written(baseline.part(row).passages), last.created.timestamp())
        return bool(entry and max(entry.modified, entry.touched) < stored)

    return {
        document
        for document in read.keys() & old.keys()
        if text_keys[document] != [row.text_key for row in old[document]] and is_unedited(document)
    }
