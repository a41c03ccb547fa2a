"""load adapters -> compose -> generate, for many questions at once"""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from itertools import islice
from pathlib import Path

import numpy as np

from lorakiln.generation.slots import Loaded
from lorakiln.schemas.asking import Sampling
from lorakiln.schemas.config import Precision
from lorakiln.schemas.records import File, Warmup
from lorakiln.serving.cache import Cache
from lorakiln.serving.generator import Generator
from lorakiln.serving.jobs import Job, Reply
from lorakiln.serving.plans import Plan
from lorakiln.serving.scheduler import Scheduler
from lorakiln.serving.workbench import Workbench
from lorakiln.store.store import Store

Watch = Callable[[str], None]
"""Is told between passes how a lone job's reply begins. It ends the work by raising."""
Adapters = Mapping[File, Future[Loaded]]


class Answerer:
    """Threads share its passes."""

    def __init__(
        self,
        store: Store,
        base: Path,
        warmup: Warmup | None,
        precision: Precision,
        bench: Workbench,
    ) -> None:
        self._store = store
        below = store.adapters.read(warmup.file) if warmup else None
        self._generator = bench.do(lambda: Generator.from_folder(base, precision, below))
        self._scheduler = Scheduler(self._generator, bench)
        self.adapters = Cache(self._read, bench.cache_bytes, bench.patience)

    def answer(
        self,
        jobs: Sequence[Job],
        max_tokens: int,
        sampling: Sampling | None = None,
        watch: Watch = lambda text: None,
        fetched: Adapters | None = None,
    ) -> list[Reply]:
        """Holds the adapters of all the jobs in memory at once. `fetched` may have them already."""
        plans = list(map(self._plan, jobs))
        fitting = [plan for plan in plans if plan.fits]
        files = [file for plan in fitting for file in plan.files.values()]
        fetched = fetched or self.adapters.fetch(files, lambda: watch(""))
        for plan in fitting:
            plan.loaded = {n: fetched[file].result() for n, file in plan.files.items()}

        contests = {plan: contest for plan in fitting if (contest := plan.contest_apart())}
        decided = self._scheduler.complete([*contests.values()], lambda runs: watch(""))
        for plan, run in zip(contests, decided, strict=True):
            plan.decide(run)

        given = max_tokens, sampling or Sampling(), self._generator.tied
        prompts = [plan.prompts(*given) if plan.fits else [] for plan in plans]
        together = [prompt for own in prompts for prompt in own]
        done = self._scheduler.complete(together, lambda r: watch(r[0].text if len(r) == 1 else ""))
        runs = iter(done)
        return [p.reply([*islice(runs, len(own))]) for p, own in zip(plans, prompts, strict=True)]

    def fits(self, job: Job) -> bool:
        return self._plan(job).fits

    def _plan(self, job: Job) -> Plan:
        return Plan(job, self._generator.chat, self._generator.context_length)

    def _read(self, file: File) -> tuple[Loaded, int]:
        """It never waits for the model, or a busy server would pass for a slow store."""
        adapter = self._store.adapters.read(file)
        # Other rows' gates are zero, but zero times infinity would reach them all the same.
        if not all(np.isfinite(each).all() for pair in adapter.factors.values() for each in pair):
            raise self._store.files.damaged(file.uri, "it has values that aren't finite")
        loaded = self._generator.load(adapter)
        return loaded, loaded.weights_rp.nbytes
