"""The modes that have a reader: `reader`, `auto`, and `parametric` with adapters that recite."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from lorakiln.answering.auto import (
    DOUBTFUL_RELEVANCE,
    Routing,
    abstention,
    fetch_adapters,
    route_hits,
)
from lorakiln.answering.modes import HitUse, ModeOptions, ModeResult, Query, fixed_mode_result
from lorakiln.answering.readers.extractor import Piece, Text
from lorakiln.answering.readers.reader import Reader, answer_of, citations_of
from lorakiln.answering.readers.recital import Recital, recite
from lorakiln.answering.snapshot import SnapshotView
from lorakiln.generation.request import GenerationRequest, GenerationResult
from lorakiln.queries.forms import form_of, parts_of
from lorakiln.schemas.asking import Mode, Why
from lorakiln.text.english import content_words

if TYPE_CHECKING:
    from lorakiln.generation.generator import Adapters

ADAPTER_CONFIDENCE = 0.8
"""With this confidence in an adapter's answer, `auto` reads no stored text."""
OWN_TOKENS = 16
"""An adapter that will recite needs no longer an answer of its own."""
MISQUOTED = 0.5
"""Multiplies the confidence of an answer from a recital that the stored passage doesn't have."""
LOCATING_WEIGHT = 0.25
"""The confidence is also multiplied by the located segments' probability, to this power."""
DOMINANT = 0.9
"""An adapter recites only if it has this share of the weights."""
RECITED_FOR_A_FACT, RECITED_OTHERWISE = 2, 3


@dataclass(frozen=True)
class _Attempt:
    """Holds what one adapter made of a question."""

    source: int
    said: str
    pieces: list[Piece]
    """These are the stored segments that the answer lies in, if it was recited exactly."""
    confidence: float
    prompt_tokens: int
    reason: Why


@dataclass(frozen=True)
class ReaderModes:
    view: SnapshotView
    options: ModeOptions
    reader: Reader
    between_passes: Callable[[], None]

    def answer(self, mode: Mode, queries: Sequence[Query]) -> list[ModeResult]:
        if mode == "reader":
            return [self._read(q, [HitUse("text", "mode")] * len(q.hits), 0) for q in queries]
        return self._auto(queries) if mode == "auto" else self._parametric(queries)

    def _parametric(self, queries: Sequence[Query]) -> list[ModeResult]:
        """Answers from the recital of one adapter. Merged adapters can't, and only answer."""
        requests = [self.options.request("parametric", query) for query in queries]
        own = self._generate(queries, None)
        results = list(map(fixed_mode_result, requests, (q.hits for q in queries), own))
        for n, attempt in self._attempts(queries, own, None, thorough=True).items():
            results[n] = self._by_adapter(queries[n], attempt, results[n].uses)
        return results

    def _auto(self, queries: Sequence[Query]) -> list[ModeResult]:
        """Lets an adapter answer where it is sure, and otherwise reads."""
        routings = [route_hits(query, self.view.settings) for query in queries]
        active = [each for each in routings if self._adapter_may_answer(each)]
        attempts: dict[int, _Attempt] = {}
        if active:
            fetched = fetch_adapters(self.view, active, self.between_passes)
            active = [each for each in active if self._adapter_may_answer(each)]
            trusted = [_with_adapters_of(each) for each in active]
            found = self._attempts(trusted, self._generate(trusted, fetched), fetched, False)
            attempts = {id(active[n]): attempt for n, attempt in found.items()}
        return [self._decide(each, attempts.get(id(each))) for each in routings]

    def _adapter_may_answer(self, routing: Routing) -> bool:
        """Says no if the best hit has no trusted adapter, or the answer takes several segments."""
        question = routing.query.question
        is_short = form_of(question) in ("fact", "steps") and len(parts_of(question)) == 1
        is_short &= self.view.snapshot.recipe.train.recites
        is_own = 0 in routing.adapters and routing.adapters[0].passage.kind == "pair"
        return 0 in routing.adapters and bool(is_short or is_own)

    def _decide(self, routing: Routing, attempt: _Attempt | None) -> ModeResult:
        query, uses = routing.query, [routing.uses[n] for n in range(len(routing.query.hits))]
        enough = max(ADAPTER_CONFIDENCE, self.reader.min_confidence)
        if attempt and attempt.pieces and attempt.confidence >= enough:
            uses = [HitUse("unused", "outranked")] * len(uses)
            uses[attempt.source] = HitUse("adapter", attempt.reason, 1.0)
            return self._by_adapter(query, attempt, uses)
        reason: Why = "retried" if attempt else "read"
        for n, use in enumerate(uses):
            if attempt and n == attempt.source:
                uses[n] = HitUse("both", reason, 1.0)
            elif use.route != "text":
                uses[n] = HitUse("text", reason)
        return self._read(query, uses, attempt.prompt_tokens if attempt else 0)

    def _read(self, query: Query, uses: list[HitUse], spent: int) -> ModeResult:
        least = self.view.settings.min_relevance
        if not query.hits or query.relevance < least:
            return abstention([HitUse("unused", "irrelevant")] * len(uses), 0)
        self.between_passes()
        reading = self.reader.read(query)
        usage = replace(
            reading.reply.usage, prompt_tokens=reading.reply.usage.prompt_tokens + spent
        )
        if not reading.citations and query.relevance < DOUBTFUL_RELEVANCE * least:
            return abstention(uses, usage.prompt_tokens)
        reply = replace(reading.reply, usage=usage)
        return ModeResult(reply, uses, reading.citations, confidence=reading.confidence)

    def _by_adapter(self, query: Query, attempt: _Attempt, uses: list[HitUse]) -> ModeResult:
        passages = [hit.passage for hit in query.hits]
        is_sure = attempt.confidence >= self.reader.min_confidence
        reply = self.reader.limited(attempt.said, attempt.prompt_tokens)
        citations = citations_of(passages, attempt.pieces) * is_sure
        return ModeResult(reply, uses, citations, confidence=attempt.confidence)

    def _generate(
        self, queries: Sequence[Query], fetched: "Adapters | None"
    ) -> list[GenerationResult]:
        requests = [self._request(query, is_auto=fetched is not None) for query in queries]
        most, sampling = self.reader.max_tokens, self.reader.sampling
        return self.view.generator.generate(
            requests, most, sampling, lambda text: self.between_passes(), fetched
        )

    def _request(self, query: Query, is_auto: bool) -> GenerationRequest:
        """Leaves out the earlier turns where only a recital, or a pair's answer, will count."""
        request = self.options.request("parametric", query)
        has_pair = any(hit.passage.kind == "pair" for hit in query.hits)
        if self.options.rule == "route" and not has_pair:
            return replace(request, history=(), max_tokens=OWN_TOKENS)
        return replace(request, history=()) if is_auto else request

    def _attempts(
        self,
        queries: Sequence[Query],
        own: Sequence[GenerationResult],
        fetched: "Adapters | None",
        thorough: bool,
    ) -> dict[int, _Attempt]:
        """Returns an attempt for each query that a single adapter has answered, by its index."""
        sources: dict[int, int] = {}
        recitals: dict[int, Recital] = {}
        for n, (query, reply) in enumerate(zip(queries, own, strict=True)):
            if max(reply.weights, default=0) < DOMINANT * sum(reply.weights) or not any(
                reply.weights
            ):
                continue
            sources[n] = reply.weights.index(max(reply.weights))
            hit, is_fact = query.hits[sources[n]], form_of(query.question) == "fact"
            if self.view.snapshot.recipe.train.recites and hit.passage.kind == "text":
                most = (RECITED_FOR_A_FACT if is_fact else RECITED_OTHERWISE) if thorough else 1
                recitals[n] = Recital(query.question, hit, most)
        recite(self.view.generator, [*recitals.values()], self.between_passes, fetched)
        attempts = {
            n: self._check(queries[n], own[n], s, recitals.get(n)) for n, s in sources.items()
        }
        return {n: attempt for n, attempt in attempts.items() if attempt}

    def _check(
        self, query: Query, own: GenerationResult, source: int, recital: Recital | None
    ) -> _Attempt | None:
        """Has the reader read what the adapter recited, and looks that up in the stored passage."""
        passage = query.hits[source].passage
        recited = recital.text if recital else own.text if passage.kind == "pair" else ""
        if not recited:
            return None
        texts = [Text(passage.title, recited, 0, passage.kind)]
        extract = self.reader.extract(query, texts)
        said = answer_of(texts, extract)
        reason: Why = "baked" if content_words(own.text) == content_words(said) else "recited"
        stored = {
            each.of(passage.text): each
            for each in Text(passage.title, passage.text, 0, passage.kind).segments()
        }
        found = [stored.get(recited[piece.start : piece.end]) for piece in extract.context]
        pieces = [Piece(source, each.start, each.end) for each in found if each and all(found)]
        confidence = extract.confidence * (1 if pieces else MISQUOTED)
        spent = own.usage.prompt_tokens
        if recital:
            confidence *= min(1, recital.probability) ** LOCATING_WEIGHT
            spent += recital.prompt_tokens
        return _Attempt(source, said, pieces, confidence, spent, reason)


def _with_adapters_of(routing: Routing) -> Query:
    """Returns the query in which only the trusted hits have adapters."""
    hits = enumerate(routing.query.hits)
    kept = [hit if n in routing.adapters else replace(hit, adapter=None) for n, hit in hits]
    return replace(routing.query, hits=kept)
