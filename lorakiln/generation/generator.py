"""Loads adapters, composes them and generates, for many requests at once."""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from lorakiln.generation.composition import Composition
from lorakiln.generation.model_runner import ModelRunner
from lorakiln.generation.request import GenerationRequest, GenerationResult
from lorakiln.generation.scheduler import Scheduler
from lorakiln.generation.slots import LoadedAdapter
from lorakiln.models.compute import Runtime
from lorakiln.schemas.asking import Sampling
from lorakiln.schemas.config import Precision
from lorakiln.schemas.records import File, Warmup
from lorakiln.store.cache import Cache
from lorakiln.store.store import Store

OnText = Callable[[str], None]
"""Gets a lone request's text so far, between passes. It ends the work by raising."""
Adapters = Mapping[File, Future[LoadedAdapter]]


class Generator:
    """Answers requests with the base model. Those of all threads share forward passes."""

    def __init__(
        self,
        store: Store,
        base: Path,
        warmup: Warmup | None,
        precision: Precision,
        runtime: Runtime,
        base_fingerprint: str,
    ) -> None:
        self._store, compute = store, runtime.compute
        below = store.adapters.read(warmup.file) if warmup else None
        self.runner = compute.run(
            lambda: ModelRunner.from_folder(base, precision, below, base_fingerprint)
        )
        self._scheduler = Scheduler(self.runner, compute)
        self.adapters = Cache(self._read, runtime.adapter_cache_bytes, runtime.store_timeout)

    def generate(
        self,
        requests: Sequence[GenerationRequest],
        max_tokens: int,
        sampling: Sampling | None = None,
        on_text: OnText = lambda text: None,
        fetched: Adapters | None = None,
    ) -> list[GenerationResult]:
        """Answers the requests, with all their adapters in memory. `fetched` may have some."""
        compositions = list(map(self._compose, requests))
        fitting = [each for each in compositions if each.fits]
        files = {file for each in fitting for file in each.files.values()} - set(fetched or ())
        fetched = {**(fetched or {}), **self.adapters.fetch(files, lambda: on_text(""))}
        for each in fitting:
            each.loaded = {n: fetched[file].result() for n, file in each.files.items()}

        def show(batch: list[Any]) -> None:
            on_text(batch[0].text if len(batch) == 1 else "")

        routing = {each: prompt for each in fitting if (prompt := each.separate_routing_prompt())}
        routed = self._scheduler.complete([*routing.values()], show)
        for each, seq in zip(routing, routed, strict=True):
            each.decide(seq.live_rows[0])

        given = max_tokens, sampling or Sampling(), self.runner.tied
        prompts = {each: each.prompts(*given) if each.fits else [] for each in compositions}
        done = iter(self._scheduler.complete([p for own in prompts.values() for p in own], show))
        return [each.reply([*islice(done, len(own))]) for each, own in prompts.items()]

    def token_ends(self, text: str) -> list[int]:
        return self.runner.chat.token_ends(text)

    def fits(self, request: GenerationRequest) -> bool:
        return self._compose(request).fits

    def _compose(self, request: GenerationRequest) -> Composition:
        return Composition(request, self.runner.chat, self.runner.context_length)

    def _read(self, file: File) -> tuple[LoadedAdapter, int]:
        """Reads an adapter without waiting for the model, which would look like a slow store."""
        adapter = self._store.adapters.read(file)
        # Other rows' gains are zero, but zero times infinity would reach them all the same.
        if not all(np.isfinite(each).all() for pair in adapter.factors.values() for each in pair):
            raise self._store.files.damaged(file.uri, "it has values that aren't finite")
        loaded = self.runner.load(adapter)
        return loaded, loaded.weights_rp.nbytes
