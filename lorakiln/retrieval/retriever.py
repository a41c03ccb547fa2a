"""Finds the passages nearest to a question: by their embeddings, their words, or both."""

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from functools import cached_property, lru_cache, partial
from itertools import chain
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lorakiln.models.ask_models import loader_for
from lorakiln.models.compute import Runtime
from lorakiln.models.hub import find_exactly
from lorakiln.retrieval.catalog import Catalog
from lorakiln.retrieval.filtering import Facets, Filter
from lorakiln.retrieval.scope import LearnedTexts, Scope
from lorakiln.retrieval.spelling import Speller
from lorakiln.schemas.config import Ask
from lorakiln.schemas.records import Hit, ManifestRow, Passage
from lorakiln.schemas.snapshot import Snapshot
from lorakiln.store.index import Index
from lorakiln.store.keywords import Keywords
from lorakiln.store.store import Store
from lorakiln.text.english import content_words
from lorakiln.text.sentences import words

if TYPE_CHECKING:
    from lorakiln.models.embedder import Embedder, Tuning

CANDIDATES = 100
"""So many passages of each of the two searches are ranked."""
DEEPER = 20
"""Where copies fill those places, so many times as many are."""
RERANKED = 12
FILTERS_KEPT = 8
FEW, SPREAD = 100, 0.11
"""`ask.min_relevance` holds as it is for so few passages. The spread was fitted on 20,000."""
BACKGROUND = 1 / 3
"""Earlier turns give at least this share of a follow-up's score, and all of it for "Why?"."""
TEMPERATURES = {"hybrid": 0.0125, "dense": 0.05, "bm25": 1.0}
"""They turn scores into priors, and are low because neighbours' adapters spoil each other."""

Ids = NDArray[np.int64] | None
Weighted = list[tuple[str, float]]
"""The texts to search for, each with its share of the score."""


class Retrieved(NamedTuple):
    hits: list[Hit]
    relevance: float
    """The best hybrid score less what luck adds, if the search was hybrid or was to be judged."""


class Retriever:
    """Searches one snapshot. Each index and model loads when it is first needed."""

    def __init__(
        self, store: Store, snapshot: Snapshot, catalog: Catalog, settings: Ask, runtime: Runtime
    ) -> None:
        self._store, self._snapshot, self._catalog = store, snapshot, catalog
        self._settings, self._compute, self._models = settings, runtime.compute, runtime.models
        self._runtime = runtime

    def scope(self, filter: Filter) -> Scope:
        return self._learned.scope(filter, self._facets, self._snapshot)

    def find(
        self,
        question: str,
        k: int,
        filter: Filter | None = None,
        background: str = "",
        judged: bool = False,
        keeps: Callable[[Hit], bool] = lambda hit: True,
    ) -> Retrieved:
        """Returns the k best hits, of which no two are copies.

        One that `keeps` refuses is no hit, and gives no relevance.
        """
        among_m = self._among(filter)
        if not (searched := self._snapshot.passages if among_m is None else len(among_m)):
            return Retrieved([], 0)
        query = [(question, 1.0)]
        if background:
            share = max(BACKGROUND, 1 / (1 + len(content_words(question))))
            query = [(question, 1 - share), (background, share)]
        method, reranks = self._settings.retriever, bool(self._settings.reranker)
        count = max(k, RERANKED if reranks else 0)
        hits = self._best(method, query, count, among_m, keeps)
        if method == "hybrid":
            fused = hits
        else:
            fused = self._best("hybrid", query, 1, among_m, keeps) if judged else []
        if reranks:
            hits = self._reranked(f"{background} {question}".strip(), hits)
        return Retrieved(hits[:k], max(0, fused[0].score - _luck(searched)) if fused else 0)

    def spelled(self, question: str, filter: Filter) -> str:
        """Returns the question without its typos, judged by the passages that the filter admits."""
        among_m = self._among(filter)

        def is_common(word: str) -> bool:
            if self._settings.retriever == "bm25":  # its searches need no model
                return False
            return self._compute.run(partial(self.embedder.has_word, word))

        return Speller(partial(self._keywords.has, among_m=among_m), is_common).mended(question)

    def admits(self, filter: Filter, rows: Sequence[ManifestRow]) -> bool:
        """Says whether the filter lets a question draw on any of these passages."""
        return bool(np.isin([row.vector_id for row in rows], self._admitted(filter)).any())

    def similarity_to(self, text: str) -> Callable[[str], float]:
        """Returns what gives another text's cosine with this one, with 0 for an unrelated one."""
        embedder = self.embedder
        own_d, least = self._compute.run(partial(embedder.question, text)), embedder.baseline_cosine

        def similarity(other: str) -> float:
            cosine = own_d @ self._compute.run(partial(embedder.question, other))
            return max(0, float(cosine) - least) / (1 - least)

        return similarity

    def _among(self, filter: Filter | None) -> Ids:
        return self._admitted(filter) if filter else None

    def _best(
        self, method: str, query: Weighted, count: int, among_m: Ids, keeps: Callable[[Hit], bool]
    ) -> list[Hit]:
        """Reads only as many passages as it takes to keep `count`, each text once."""
        search = {"hybrid": self._fused, "dense": self._dense, "bm25": self._by_words}[method]
        asked, least = {w for text, _ in query for w in content_words(text)}, max(count, CANDIDATES)
        for deep in (least, DEEPER * least):
            ranked = search(query, deep, among_m)
            found = [(id, score, score / TEMPERATURES[method]) for id, score in ranked]
            batches = (found[n : n + count] for n in range(0, len(found), count))
            hits, kept = dict[Hashable, Hit](), 0
            for hit in filter(keeps, chain.from_iterable(map(self._catalog.hits, batches))):
                hits.setdefault(_content(hit.passage, asked), hit)
                kept += 1
                if len(hits) == count:
                    return [*hits.values()]
            if len(found) < deep or kept == len(hits):  # no copy took another's place
                break
        return [*hits.values()]

    def _dense(self, query: Weighted, k: int, among_m: Ids) -> list[tuple[int, float]]:
        embedder, index, tuning = self.embedder, self._index, self._tuning

        def search() -> list[tuple[int, float]]:
            vector_d = np.sum(
                [share * embedder.question(text, tuning) for text, share in query], axis=0
            )
            return index.search(vector_d, k, among_m)

        return self._compute.run(search)

    def _by_words(self, query: Weighted, k: int, among_m: Ids) -> list[tuple[int, float]]:
        matches = self._keywords.match([(words(text), share) for text, share in query])
        return [(id, matches.of(id)) for id in matches.best(k, among_m)]

    def _fused(self, query: Weighted, k: int, among_m: Ids) -> list[tuple[int, float]]:
        """Ranks by the mean of cosine and BM25, each scaled to [0, 1].

        Unlike rank fusion, that tells a clear lead from a tie, and a match from none.
        """
        cosines = dict(self._dense(query, k, among_m))
        matches = self._keywords.match([(content_words(t), s) for t, s in query], scaled=True)
        zero, least = self.embedder.baseline_cosine, min(cosines.values(), default=0)

        def score(id: int) -> float:
            return (max(0, cosines.get(id, least) - zero) / (1 - zero) + matches.of(id)) / 2

        ids = dict.fromkeys([*cosines, *matches.best(k, among_m)])
        return sorted(((id, score(id)) for id in ids), key=lambda each: -each[1])[:k]

    def _reranked(self, question: str, hits: list[Hit]) -> list[Hit]:
        reranker = loader_for("reranker", self._settings, self._runtime).require()
        texts = [hit.passage.titled for hit in hits]
        scores = reranker.log_odds(question, texts, self._compute)
        hits = [replace(hit, score=s, log_odds=s) for hit, s in zip(hits, scores, strict=True)]
        return sorted(hits, key=lambda hit: -hit.score)

    @cached_property
    def _admitted(self) -> Callable[[Filter], NDArray[np.int64]]:
        """Returns a cached lookup of a filter's vector ids, which each hop and correction needs."""
        return lru_cache(FILTERS_KEPT)(self._facets.admitted)

    @cached_property
    def _facets(self) -> Facets:
        manifests = [part.manifest for part in self._snapshot.parts]
        read = partial(Facets.read, self._store, self._snapshot)
        return self._models.get("facets", manifests, read)

    @cached_property
    def _learned(self) -> LearnedTexts:
        manifests = [part.manifest for part in self._snapshot.parts]
        return self._models.get(
            "learned", manifests, lambda: LearnedTexts(self._store, self._snapshot)
        )

    @cached_property
    def _index(self) -> Index:
        embeddings = [part.embeddings for part in self._snapshot.parts]
        return self._models.get("index", embeddings, lambda: Index(self._store, self._snapshot))

    @cached_property
    def _keywords(self) -> Keywords:
        snapshot = self._snapshot
        identity = [part.manifest for part in snapshot.parts], snapshot.recipe.source
        return self._models.get("keywords", identity, lambda: Keywords(self._store, snapshot))

    @cached_property
    def embedder(self) -> "Embedder":
        model, fingerprint = self._snapshot.recipe.embed, self._snapshot.fingerprints.embed

        def load() -> "Embedder":
            from lorakiln.models.embedder import Embedder

            folder = find_exactly(model, fingerprint, "embedder").folder
            embedder = self._compute.run(lambda: Embedder(folder, model))
            self._compute.run(lambda: embedder.baseline_cosine)
            return embedder

        return self._models.get("embedder", (fingerprint, model), load)

    @cached_property
    def _tuning(self) -> "Tuning | None":
        if not (file := self._snapshot.query_encoder):
            return None
        embedder, read = self.embedder, self._store.encoders.read
        return self._models.get("query encoder", file, lambda: embedder.tuning(read(file)))


class ScopedRetriever(Retriever):
    """Searches a scope in the whole snapshot's indexes, as if they held nothing else."""

    def __init__(self, whole: Retriever, scope: Scope, catalog: Catalog) -> None:
        super().__init__(whole._store, scope.snapshot, catalog, whole._settings, whole._runtime)
        self._whole, self._ids_m = whole, scope.ids_m

    def _among(self, filter: Filter | None) -> Ids:
        return self._admitted(filter) if filter else self._ids_m

    @cached_property
    def _facets(self) -> Facets:
        return self._whole._facets.within(self._ids_m)

    @cached_property
    def _keywords(self) -> Keywords:
        return self._whole._keywords.within(self._ids_m)

    @cached_property
    def _index(self) -> Index:
        return self._whole._index


def _luck(passages: int) -> float:
    """Returns what the best of so many unrelated passages scores above the best of a few.

    The largest of n normal draws grows as the root of log n.
    """
    return SPREAD * (math.sqrt(math.log(max(passages, FEW))) - math.sqrt(math.log(FEW)))


def _content(passage: Passage, asked: set[str]) -> Hashable:
    """Returns what copies have in common. A question may tell them apart by a name or a title."""
    named = asked.intersection(words(passage.about))
    return passage.kind, " ".join(passage.text.split()), frozenset(named)
