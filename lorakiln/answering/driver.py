"""Answers a batch of queries in any mode. The hops of different questions share their passes."""

import logging
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from lorakiln.answering.auto import ADAPTER_TIMEOUT, Auto, abstention
from lorakiln.answering.hops.bridge import Bridge
from lorakiln.answering.hops.steps import Step, Steps
from lorakiln.answering.modes import HitUse, ModeOptions, ModeResult, Query, fixed_mode_result
from lorakiln.answering.readers.models import ReaderModels, load_reader
from lorakiln.answering.readers.modes import ReaderModes
from lorakiln.answering.readers.reader import Reader
from lorakiln.answering.snapshot import SnapshotView
from lorakiln.experiments.triggers import triggered
from lorakiln.generation.request import GenerationRequest
from lorakiln.schemas.asking import NOT_BAKED, UNSURE, Mode, Sampling
from lorakiln.schemas.errors import DamagedError, StoreError, UnavailableError
from lorakiln.schemas.records import Hit
from lorakiln.schemas.results import Citation

log = logging.getLogger(__name__)

STALE = 0.5
"""Multiplies the confidence of a correction whose document has changed or gone."""


@dataclass(frozen=True)
class Driver:
    view: SnapshotView
    options: ModeOptions
    max_tokens: int
    sampling: Sampling
    on_text: Callable[[str], None]

    def answer(self, mode: Mode, queries: Sequence[Query]) -> list[ModeResult]:
        running = [self._steps(mode, query) for query in queries]
        done = {n: said for n, query in enumerate(queries) if (said := _unanswerable(mode, query))}
        pending = {n: next(steps) for n, steps in enumerate(running) if n not in done}
        while pending:
            batches: dict[str, dict[int, Step]] = defaultdict(dict)
            for n, step in pending.items():
                batches["correction" if step.query.correction else step.mode][n] = step
            for batch in batches.values():
                results = self._run([*batch.values()], streams=mode not in ("auto", "iterative"))
                for (n, step), result in zip(batch.items(), results, strict=True):
                    try:
                        pending[n] = running[n].send(
                            replace(result, hits=result.hits or step.query.hits)
                        )
                    except StopIteration as end:
                        done[n] = end.value
                        del pending[n]
        return [done[n] for n in range(len(queries))]

    def _steps(self, mode: Mode, query: Query) -> Steps:
        if query.correction or mode not in ("auto", "iterative"):
            return (yield Step(mode, query))
        is_baked = query.hits and query.hits[0].adapter
        if mode == "iterative" and is_baked and self.view.settings.trigger != "bridge":
            return (
                yield from triggered(
                    self.view, query, self.options.k, self.max_tokens, self.sampling
                )
            )
        return (yield from Bridge(self.view, self.options, mode).answer(query))

    def _between_passes(self) -> None:
        """Shows nothing, for a text that is yet to be checked and may be replaced."""
        self.on_text("")

    def _run(self, steps: list[Step], streams: bool) -> list[ModeResult]:
        """Answers steps of one mode, each from its own hits alone."""
        view, settings, mode = self.view, self.view.settings, steps[0].mode
        queries = [step.query for step in steps]
        if corrections := [query.correction for query in queries if query.correction]:
            return list(map(self._corrected, queries, corrections))
        is_checked = mode == "auto" or (mode == "parametric" and view.snapshot.recipe.train.recites)
        if mode != "draft" and (mode == "reader" or (settings.reader and is_checked)):
            models = load_reader(settings, view.runtime)
            if isinstance(models, ReaderModels):
                reader = Reader(models, settings.min_confidence, self.max_tokens, self.sampling)
                return ReaderModes(view, self.options, reader, self._between_passes).answer(
                    mode, queries
                )
            if mode == "reader":
                raise type(models)(f"the mode reader has no model: {models}")
        if mode == "auto":
            return Auto(
                view, self.options, self.max_tokens, self.sampling, self._between_passes
            ).answer(queries)
        assert mode not in ("reader", "iterative")
        requests = [
            self.options.request("parametric" if mode == "draft" else mode, q) for q in queries
        ]
        on_text = self.on_text if streams else lambda text: self._between_passes()
        replies = view.generator.generate(requests, self.max_tokens, self.sampling, on_text)
        return list(map(fixed_mode_result, requests, (query.hits for query in queries), replies))

    def _corrected(self, query: Query, correction: Hit) -> ModeResult:
        """Has the correction's adapter answer. If it strays from the answer, that is quoted."""
        generator, passage = self.view.generator, correction.passage
        use, spent = HitUse("text", correction.why_unbaked), 0
        if correction.adapter:
            request = GenerationRequest(query.question, hits=[correction])
            most = min(self.max_tokens, generator.count_tokens(passage.text) + 1)
            try:
                fetched = generator.adapters.fetch(
                    [correction.adapter], self._between_passes, ADAPTER_TIMEOUT
                )
                (own,) = generator.generate(
                    [request], most, None, lambda _: self._between_passes(), fetched
                )
                spent = own.usage.prompt_tokens
                if own.text == generator.limited(passage.text, most, Sampling()).text:
                    use = HitUse("adapter", correction.why_unbaked, 1.0)
            except (StoreError, UnavailableError) as error:
                if isinstance(error, DamagedError) and self.view.is_outdated():
                    raise  # it may have been erased
                log.warning("gave a correction as text, since %s", error)
        is_stale = correction.why_unbaked == "stale-correction"
        said = passage.text + UNSURE if is_stale else passage.text
        reply = generator.limited(said, self.max_tokens, self.sampling)
        citation = Citation(0, passage.document, 0, passage.text, 0, len(passage.text))
        return ModeResult(
            reply=replace(reply, usage=replace(reply.usage, prompt_tokens=spent)),
            uses=[use, *[HitUse("unused", "outranked")] * len(query.hits)],
            citations=[] if is_stale else [citation],
            confidence=correction.score * (STALE if is_stale else 1),
            hits=[correction, *query.hits],
        )


def _unanswerable(mode: Mode, query: Query) -> ModeResult | None:
    """Returns an abstention where the mode has nothing to answer from, and would invent."""
    if mode == "closed-book" or query.correction:
        return None
    if not query.hits:
        return abstention([], 0)
    if mode == "parametric" and not query.hits[0].adapter:  # its neighbours' don't know it
        uses = [HitUse("unused", "outranked" if h.adapter else h.why_unbaked) for h in query.hits]
        return replace(abstention(uses, 0, NOT_BAKED), hits=query.hits)
    return None
