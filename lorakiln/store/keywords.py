"""Scores passages by BM25, from the word counts in each part's keyword table."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from scipy.sparse import csr_array

from lorakiln.schemas.snapshot import Snapshot, vector_id
from lorakiln.store.parallel import in_parallel
from lorakiln.store.store import Store

K1, B = 1.2, 0.75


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
        vocabulary = pc.unique(occurrences := pc.list_flatten(table["words"]))
        self._columns = {word: n for n, word in enumerate(vocabulary.to_pylist())}
        counts_nw = csr_array(
            (
                pc.list_flatten(table["counts"]).to_numpy().astype(np.float32),
                pc.index_in(occurrences, vocabulary).to_numpy(),
                np.append(0, pc.list_value_length(table["words"]).to_numpy().cumsum()),
            ),
            shape=(len(table), len(vocabulary)),
        )
        length_n = counts_nw.sum(axis=1)
        self._length_norm_n = K1 * (1 - B + B * length_n * len(table) / max(1, length_n.sum()))
        self._counts_nw = counts_nw.tocsc()

    def match(self, query: Sequence[tuple[list[str], float]], scaled: bool = False) -> Matches:
        """Returns the weighted sum of the scores for several lists of words.

        If `scaled`, each score is divided by its upper bound, the sum of its words' idf.
        """
        scores_n = np.zeros(len(self._ids_n), np.float32)
        for words, share in query:
            postings = list(map(self._postings, dict.fromkeys(words)))
            counts = (max(1, len(row_m)) for row_m, _ in postings)
            idfs = [math.log((len(scores_n) + 1) / (count + 0.5)) for count in counts]
            bound = sum(idfs) if scaled else 1
            for (row_m, count_m), idf in zip(postings, idfs, strict=True):
                gain = share * idf / bound
                scores_n[row_m] += gain * count_m / (count_m + self._length_norm_n[row_m])
        return Matches(self._ids_n, scores_n)

    def _postings(self, word: str) -> tuple[NDArray[np.int32], NDArray[np.float32]]:
        """Returns the rows of the passages that have the word, and its count in each."""
        column, counts = self._columns.get(word), self._counts_nw
        span = slice(0) if column is None else slice(*counts.indptr[column : column + 2])
        return counts.indices[span], counts.data[span]
