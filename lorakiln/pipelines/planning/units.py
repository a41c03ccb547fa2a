"""Groups passages into the units that each get one adapter, as `train.scope` says."""

from collections.abc import Callable, Collection, Iterable, Iterator
from functools import lru_cache

from lorakiln.corpus.scratch import DiskDict
from lorakiln.pipelines.rows import by_document
from lorakiln.schemas.config import Recipe
from lorakiln.schemas.keys import digest
from lorakiln.schemas.records import ManifestRow, Passage
from lorakiln.schemas.work import Unit


class Units:
    def __init__(
        self,
        rows: Iterable[ManifestRow],
        recipe: Recipe,
        passages: Callable[[list[str]], list[Passage]],
        quarantined: Collection[str],
    ) -> None:
        """Groups the rows. Each document's must be in a run, and in order."""
        self._bakes, self._quarantined = recipe.source.bakes, quarantined
        self._keys, members = DiskDict[str](), DiskDict[tuple[str, ...]]()
        self._unit = lru_cache(1)(lambda key: Unit(key, members[key]))
        self._whole: Unit | None = None
        if recipe.train.scope == "corpus":
            self._whole = Unit.of(row.text_key for row in rows if self._is_member(row))
        elif recipe.train.scope == "document":
            baking = (row for row in rows if self._bakes(row.document))
            for group in _groups(baking, recipe.train.document_passages, passages):
                if len(own := list(filter(self._is_member, group))) > 1:
                    unit = Unit.of(row.text_key for row in own)
                    members[unit.key] = unit.passages
                    self._keys.update((str(row.vector_id), unit.key) for row in own)

    def of(self, row: ManifestRow) -> Unit:
        if self._whole and self._is_member(row):
            return self._whole
        key = self._keys and self._keys.get(str(row.vector_id))
        return self._unit(key) if key else Unit(row.text_key, (row.text_key,))

    def _is_member(self, row: ManifestRow) -> bool:
        return self._bakes(row.document) and row.text_key not in self._quarantined


def _groups(
    rows: Iterable[ManifestRow], limit: int, passages: Callable[[list[str]], list[Passage]]
) -> Iterator[list[ManifestRow]]:
    for document, own in by_document(rows):
        if len(own) <= limit:
            yield own
        else:
            yield from _cut(own, limit, [passage.title for passage in passages([document])])


def _cut(rows: list[ManifestRow], limit: int, titles: list[str]) -> Iterator[list[ManifestRow]]:
    """Cuts a document at its highest headings until each piece fits, and else between passages.

    A hash of the content breaks ties, and not the position, so an edit leaves other cuts in place.
    """

    def rank(n: int) -> tuple[bool, int, str]:
        before, after = titles[n - 1].split(" > "), titles[n].split(" > ")
        is_inside = before == after
        key = rows[n].text_key if is_inside else digest(after)
        same = [a == b for a, b in zip(before, after, strict=False)]
        return is_inside, [*same, False].index(False), key

    ranks = {n: rank(n) for n in range(1, len(rows))}
    spans, least = [(0, len(rows))], max(1, limit // 4)
    while spans:
        start, end = spans.pop()
        if end - start <= limit:
            yield rows[start:end]
        else:
            cut = min(range(start + least, end - least + 1), key=ranks.__getitem__)
            spans += [(cut, end), (start, cut)]
