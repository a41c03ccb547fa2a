"""Decides which passages a question may draw on, by their documents' ids and metadata."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from lorakiln.schemas.errors import ConfigError, InputError
from lorakiln.schemas.records import metadata_name, metadata_value
from lorakiln.schemas.snapshot import Snapshot
from lorakiln.store.parallel import in_parallel
from lorakiln.store.store import Store

_LONGEST_PATTERN = 1024


@dataclass(frozen=True)
class Filter:
    documents: tuple[str, ...] | None = None
    """Ids, in which `*` stands for any characters. An empty list admits nothing."""
    metadata: tuple[tuple[str, tuple[str, ...]], ...] = ()
    """For each of these names, a document must have one of the values."""

    def __post_init__(self) -> None:
        if any("*" in id and len(id) > _LONGEST_PATTERN for id in self.documents or ()):
            raise InputError(f"an id with * may have up to {_LONGEST_PATTERN} characters")

    @classmethod
    def of(cls, documents: str | Iterable[str] | None, metadata: Mapping[str, Any] | None) -> Self:
        named = (metadata or {}).items()
        wanted = tuple((metadata_name(_texts(name)[0]), _values(each)) for name, each in named)
        return cls(None if documents is None else _texts(documents), wanted)

    def __bool__(self) -> bool:
        return self.documents is not None or bool(self.metadata)


def _texts(given: Any) -> tuple[str, ...]:
    try:
        texts = [given] if isinstance(given, str) else given
        return tuple(text.encode().decode() for text in texts)
    except (AttributeError, TypeError, UnicodeError):
        raise ConfigError(f"a filter takes text in UTF-8, not {given!a:.80}") from None


def _values(given: Any) -> tuple[str, ...]:
    values = given if isinstance(given, list | tuple | set) else [given]
    if any(value is None or isinstance(value, list | dict) for value in values):
        raise ConfigError(f"a filter takes a plain value or a list of them, not {given!a:.80}")
    return _texts(map(metadata_value, values))


class Facets:
    """Holds every passage's document id and metadata, from the manifests alone."""

    def __init__(self, table: pa.Table) -> None:
        self._table = table
        self._ids_n, self._documents_n = table["vector_id"].to_numpy(), table["document"]
        self._owner_m = pc.list_parent_indices(table["metadata"]).to_numpy()
        self._names_m, self._values_m = pc.list_flatten(table["metadata"]).flatten()
        self._names = set(pc.unique(self._names_m).to_pylist())

    @classmethod
    def read(cls, store: Store, snapshot: Snapshot) -> Self:
        manifests = [part.manifest for part in snapshot.parts]
        table = pa.concat_tables(in_parallel(store.parts.facets, manifests))
        return cls(table.drop_columns("origin"))

    def within(self, ids_m: NDArray[np.int64]) -> Self:
        """Returns the facets of these passages, as if there were no others."""
        return type(self)(self._table.filter(np.isin(self._ids_n, ids_m)))

    def admitted(self, filter: Filter) -> NDArray[np.int64]:
        """Returns the vector ids that pass the filter, in order. A name must be some document's."""
        if unknown := [name for name, _ in filter.metadata if name not in self._names]:
            raise InputError(
                f"no document has the metadata {unknown[0]!r}; to keep a table's column, bake "
                "with --set source.metadata_columns=NAME, which trains nothing"
            )
        return self._ids_n[self.passing(filter)]

    def passing(self, filter: Filter) -> NDArray[np.bool_]:
        """Says of each passage whether it passes the filter."""
        passes_n = np.ones(len(self._ids_n), bool)
        if filter.documents is not None:
            passes_n = _is_in(self._documents_n, filter.documents)
            for pattern in (id for id in filter.documents if "*" in id):
                like = re.sub(r"[\\%_]", r"\\\g<0>", pattern).replace("*", "%")
                passes_n = passes_n | pc.match_like(self._documents_n, like).to_numpy()
        for name, values in filter.metadata:
            has_n = np.zeros_like(passes_n)
            has_n[self._owner_m[_is_in(self._names_m, [name]) & _is_in(self._values_m, values)]] = 1
            passes_n = passes_n & has_n
        return passes_n


def _is_in(column: pa.ChunkedArray, values: Iterable[str]) -> NDArray[np.bool_]:
    return pc.is_in(column, pa.array(values, pa.string())).to_numpy()
