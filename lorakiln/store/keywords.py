"""Scores passages by BM25, from their word counts and from what the manifests say of them."""

import copy
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from scipy.sparse import csr_array

from lorakiln.schemas.config import Reading
from lorakiln.schemas.records import names_in
from lorakiln.schemas.snapshot import Snapshot, vector_id
from lorakiln.schemas.tables import KEYWORDS
from lorakiln.store.parallel import in_parallel
from lorakiln.store.store import Store
from lorakiln.text.sentences import words

K1, B = 1.2, 0.75
LONGEST = 2
"""A passage counts as at most so many times the mean length, or short rows would hide it."""
LABEL_COUNT = 2
"""A word of a file's name, or another label, counts as so many mentions."""
_HUMP = re.compile(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])")


@dataclass(frozen=True)
class Matches:
    """Holds every passage's score for one query."""

    ids_n: NDArray[np.int64]
    scores_n: NDArray[np.float32]

    def of(self, id: int) -> float:
        return float(self.scores_n[self.ids_n.searchsorted(id)])

    def best(self, k: int, among_m: NDArray[np.int64] | None = None) -> list[int]:
        """Returns the ids of the k best passages. Ties go to the earlier passage."""
        kept = slice(None) if among_m is None else self.ids_n.searchsorted(among_m)
        ids_m, scores_m = self.ids_n[kept], self.scores_n[kept]
        least = np.partition(scores_m, -k)[-k] if len(scores_m) > k else 0
        places = np.flatnonzero(scores_m >= least)
        return ids_m[places[(-scores_m[places]).argsort(stable=True)[:k]]].tolist()


class Keywords:
    def __init__(self, store: Store, snapshot: Snapshot) -> None:
        tables = list(in_parallel(store.parts.keywords, snapshot.parts))
        self._ids_n = np.concatenate(
            [vector_id(n, 0) + np.arange(len(t), dtype=np.int64) for n, t in enumerate(tables)]
        )
        table = pa.concat_tables(tables)
        facets = in_parallel(store.parts.facets, [part.manifest for part in snapshot.parts])
        labels = pa.chunked_array([_labels(each, snapshot.recipe.source) for each in facets])
        both = pa.chunked_array(table["words"].chunks + labels.chunks)
        vocabulary = pc.unique(pc.list_flatten(both))
        self._columns = {word: n for n, word in enumerate(vocabulary.to_pylist())}

        def matrix(lists: pa.ChunkedArray, counts: Any) -> csr_array:
            columns = pc.index_in(pc.list_flatten(lists), vocabulary).to_numpy()
            starts = np.append(0, pc.list_value_length(lists).to_numpy().cumsum())
            values = np.full(len(columns), counts, np.float32)
            return csr_array((values, columns, starts), shape=(len(table), len(vocabulary)))

        counts_nw = matrix(table["words"], pc.list_flatten(table["counts"]).to_numpy())
        self._length_n = counts_nw.sum(axis=1)
        self._counts_nw = (counts_nw + matrix(labels, LABEL_COUNT)).tocsc()
        self._count_only(np.ones(len(table), bool))

    def within(self, ids_m: NDArray[np.int64]) -> Self:
        """Returns the index of these passages alone, so that no score tells of another's words."""
        keywords = copy.copy(self)
        keywords._count_only(np.isin(self._ids_n, ids_m))
        return keywords

    def _count_only(self, is_counted_n: NDArray[np.bool_]) -> None:
        self._is_counted_n, self._passages = is_counted_n, int(is_counted_n.sum())
        self._words = max(1, self._length_n[is_counted_n].sum())

    def has(self, word: str, among_m: NDArray[np.int64] | None = None) -> bool:
        """Says whether any passage has the word, or any of those with these ids."""
        if word not in self._columns:
            return False
        ids_m = self._ids_n[self._postings(word)[0]]
        return bool(len(ids_m) if among_m is None else np.isin(ids_m, among_m).any())

    def match(self, query: Sequence[tuple[list[str], float]], scaled: bool = False) -> Matches:
        """Returns the weighted sum of the scores for several lists of words.

        If `scaled`, each score is divided by its upper bound, the sum of its words' idf.
        """
        scores_n = np.zeros(len(self._ids_n), np.float32)
        for asked, share in query:
            postings = list(map(self._postings, dict.fromkeys(asked)))
            counts = (max(1, len(row_m)) for row_m, _ in postings)
            idfs = [math.log((self._passages + 1) / (count + 0.5)) for count in counts]
            bound = sum(idfs) if scaled else 1
            for (row_m, count_m), idf in zip(postings, idfs, strict=True):
                gain = share * idf / bound
                length_m = np.minimum(self._length_n[row_m] * self._passages / self._words, LONGEST)
                scores_n[row_m] += gain * count_m / (count_m + K1 * (1 - B + B * length_m))
        return Matches(self._ids_n, scores_n)

    def _postings(self, word: str) -> tuple[NDArray[np.int32], NDArray[np.float32]]:
        """Returns the rows of the passages that have the word, and its count in each."""
        column, counts = self._columns.get(word), self._counts_nw
        span = slice(0) if column is None else slice(*counts.indptr[column : column + 2])
        kept_m = self._is_counted_n[counts.indices[span]]
        return counts.indices[span][kept_m], counts.data[span][kept_m]


def _labels(facets: pa.Table, reading: Reading) -> pa.Array:
    """Lists the words that find each passage besides its text: of its path, id and columns."""
    columns = f"{reading.title_column or ''} {reading.text_column or ''}"

    @cache
    def words_of(text: str) -> frozenset[str]:
        return frozenset(words(f"{text} {_HUMP.sub(' ', text)}"))

    def labels(row: dict[str, Any]) -> list[str]:
        id, origin = row["document"], row["origin"]
        names = names_in(origin) + ([] if id.isdigit() else names_in(id))
        names += [] if id.endswith(origin) else [columns]
        names += (text for field in row["metadata"] or () for text in field.values())
        return [*frozenset[str]().union(*map(words_of, names))]

    return pa.array(map(labels, facets.to_pylist()), KEYWORDS.field("words").type)
