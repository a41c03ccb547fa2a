"""Works out what of a snapshot a key with a scope may have: which passages, and which adapters.

A filter only chooses among passages. A scope also hides that there are others.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from lorakiln.retrieval.filtering import Facets, Filter
from lorakiln.schemas.records import StoredCorrection
from lorakiln.schemas.snapshot import Snapshot, Sums, totals, vector_id
from lorakiln.store.parallel import in_parallel
from lorakiln.store.store import Store


@dataclass(frozen=True)
class Scope:
    filter: Filter
    snapshot: Snapshot
    """Counts only these passages, and has nothing that learns from any, such as a warm-up."""
    ids_m: NDArray[np.int64]
    """The passages' vector ids, in order."""
    withheld_w: NDArray[np.int64]
    """The ids of those whose adapters have learned something else too, in order."""
    is_warmed_up: bool
    """Says that all of the store's adapters build on a warm-up, and so can't be used."""

    def has(self, id: int) -> bool:
        return _has(self.ids_m, id)

    def withholds(self, id: int) -> bool:
        return _has(self.withheld_w, id)

    def ids_in(self, part: int) -> list[int]:
        return self.ids_m[_span(self.ids_m, part)].tolist()

    def correction(self, stored: StoredCorrection, is_stale: bool) -> StoredCorrection | None:
        """Returns the correction of one of its documents as the key may have it, if it may."""
        if is_stale and self.filter.metadata:  # the version that it corrects may have had others
            return None
        return replace(stored, adapter=None) if self.is_warmed_up else stored


class LearnedTexts:
    """Holds which text each passage has, and which adapter has learned it."""

    def __init__(self, store: Store, snapshot: Snapshot) -> None:
        manifests = [part.manifest for part in snapshot.parts]
        table = pa.concat_tables(in_parallel(store.parts.learned, manifests))
        self._ids_n = table["vector_id"].to_numpy()
        self._text_n, self._adapter_n = (
            _numbered(table["text_key"]),
            _numbered(table["adapter_uri"]),
        )
        self._is_baked_n = table["adapter_uri"].is_valid().to_numpy()
        self._is_first_n = table["position"].to_numpy() == 0
        self._is_imported_n = table["imported"].fill_null(False).to_numpy()

    def scope(self, filter: Filter, facets: Facets, whole: Snapshot) -> Scope:
        """Returns the scope of the passages that pass the filter."""
        inside_n = facets.passing(filter)
        is_warmed_up = whole.warmup is not None
        withheld_n = inside_n & self._is_baked_n & (is_warmed_up or self._knows_more(inside_n))
        counted = inside_n & self._is_first_n, inside_n, inside_n & self._is_baked_n & ~withheld_n
        parts = [
            replace(part, sums=self._sums(number, counted))
            for number, part in enumerate(whole.parts)
        ]
        unlearned = {
            "warmup": None,
            "query_encoder": None,
            "retrofit": None,
            "fingerprints": replace(whole.fingerprints, warmup=None),
        }
        counts = {"parts": parts, **totals(part.sums for part in parts)}
        snapshot = whole.model_copy(update=unlearned | counts)
        return Scope(filter, snapshot, self._ids_n[inside_n], self._ids_n[withheld_n], is_warmed_up)

    def _knows_more(self, inside_n: NDArray[np.bool_]) -> NDArray[np.bool_]:
        """Says of each passage whether its adapter has learned what no passage inside says.

        A copy outside teaches nothing new, unless pairs were imported: it learns those of each.
        """
        is_copy_n = np.isin(self._text_n, self._text_n[inside_n]) & ~self._is_imported_n
        is_foreign_n = np.isin(self._text_n, self._text_n[~inside_n & ~is_copy_n])
        return np.isin(self._adapter_n, self._adapter_n[is_foreign_n])

    def _sums(self, part: int, counted: Sequence[NDArray[np.bool_]]) -> Sums:
        span = _span(self._ids_n, part)
        documents, passages, baked = (int(each_n[span].sum()) for each_n in counted)
        return Sums(documents, passages, baked)


def _numbered(column: pa.ChunkedArray) -> NDArray[np.int32]:
    """Returns a number for each value, which equal values share."""
    return pc.index_in(column, pc.unique(column)).to_numpy()


def _span(ids_n: NDArray[np.int64], part: int) -> slice:
    return slice(*ids_n.searchsorted([vector_id(part, 0), vector_id(part + 1, 0)]))


def _has(ids_n: NDArray[np.int64], id: int) -> bool:
    return bool(ids_n.searchsorted(id) < ids_n.searchsorted(id, "right"))
