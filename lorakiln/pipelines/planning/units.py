"""Groups passages into the units that each get one adapter, as `train.scope` says."""

from collections.abc import Callable, Collection, Iterable, Iterator
from itertools import groupby

from lorakiln.schemas.config import Train
from lorakiln.schemas.keys import digest
from lorakiln.schemas.records import ManifestRow, Passage
from lorakiln.schemas.work import Unit


class Units:
    def __init__(
        self,
        rows: Iterable[ManifestRow],
        recipe: Train,
        passages: Callable[[list[str]], list[Passage]],
        quarantined: Collection[str],
    ) -> None:
        """Groups the rows. Each document's must be in a run, and in order."""
        self._shared: dict[int, Unit] = {}
        for group in _groups(rows, recipe, passages):
            if members := [row for row in group if row.text_key not in quarantined]:
                unit = Unit.of(row.text_key for row in members)
                self._shared |= {row.vector_id: unit for row in members}

    def of(self, row: ManifestRow) -> Unit:
        return self._shared.get(row.vector_id) or Unit(row.text_key, (row.text_key,))


def _groups(
    rows: Iterable[ManifestRow], recipe: Train, passages: Callable[[list[str]], list[Passage]]
) -> Iterator[list[ManifestRow]]:
    if recipe.scope == "corpus":
        yield list(rows)
    elif recipe.scope == "document":
        for document, group in groupby(rows, lambda row: row.document):
            if len(own := list(group)) <= recipe.document_passages:
                yield own
            else:
                titles = [passage.title for passage in passages([document])]
                yield from _cut(own, recipe.document_passages, titles)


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
