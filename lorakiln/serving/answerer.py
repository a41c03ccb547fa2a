"""load adapters -> compose -> generate, for many questions at once"""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np

from lorakiln.models.prompts import at_the_ends, reading_prompt
from lorakiln.schemas.asking import Sampling
from lorakiln.schemas.config import Precision
from lorakiln.schemas.records import File, Warmup
from lorakiln.schemas.results import Usage
from lorakiln.serving.cache import Cache
from lorakiln.serving.generator import Generator
from lorakiln.serving.jobs import Job, Reply, rivals, weights_of
from lorakiln.serving.runs import Loaded, Prompt, Run
from lorakiln.serving.scheduler import MOST_SLOTS, Scheduler
from lorakiln.serving.workbench import Workbench
from lorakiln.store.store import Store

JUDGED_TOKENS = 64
"""How much of a question `route` looks at."""

Watch = Callable[[str], None]
"""Is told between passes how the first job's reply begins. It ends the work by raising."""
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
        self._generator = bench.do(lambda: Generator(base, precision, below))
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
        tokens, limits = list(map(self._tokens, jobs)), list(map(self._limit, jobs))
        shares = {j: _shares(job) for j, job in enumerate(jobs) if len(tokens[j]) < limits[j]}
        files = {j: {n: f for n in shares[j] if (f := jobs[j].hits[n].adapter)} for j in shares}
        needed = [file for each in files.values() for file in each.values()]
        fetched = fetched or self.adapters.fetch(needed, lambda: watch(""))
        loaded = {j: {n: fetched[f].result() for n, f in files[j].items()} for j in files}

        # A contest goes on into the answer if it reads the same prompt, with the same adapters.
        contests = {j: self._contest(jobs[j], shares[j], loaded[j]) for j in shares}
        apart = {j: c for j, c in contests.items() if c and not _begins(jobs[j], tokens[j], c)}
        decided = self._scheduler.complete(list(apart.values()), lambda runs: watch(""))
        for j, run in zip(apart, decided, strict=True):
            shares[j], contests[j] = _winner(shares[j], run), None

        plans = {}
        for j in shares:
            room = min(max_tokens, limits[j] - len(tokens[j]))
            blank = Prompt(tokens[j], [], room, bool(jobs[j].texts), sampling or Sampling())
            if contest := contests[j]:
                judged = contest.judged
                plans[j] = [replace(blank, rows=contest.rows, shares=contest.shares, judged=judged)]
            else:
                plans[j] = self._prompts(jobs[j], blank, shares[j], loaded[j])
        prompts = [prompt for plan in plans.values() for prompt in plan]
        alone = len(plans.get(0, ())) == 1
        done = self._scheduler.complete(prompts, lambda runs: watch(runs[0].text if alone else ""))
        runs, replies = iter(done), []
        for j, job in enumerate(jobs):
            if j in plans:
                replies.append(_reply(job, shares[j], list(islice(runs, len(plans[j])))))
            else:
                cause = f"the prompt has {len(tokens[j])} tokens, and there is room for {limits[j]}"
                replies.append(Reply("", [0.0] * len(job.hits), Usage(), overflow=cause))
        return replies

    def fits(self, job: Job) -> bool:
        return len(self._tokens(job)) < self._limit(job)

    def _limit(self, job: Job) -> int:
        """In tokens. `rag-token` holds the prompt once for each adapter."""
        rows = len(_shares(job)) if job.rule == "rag-token" else 1
        most = self._generator.context_length
        return min(most, MOST_SLOTS // rows) if rows > 1 else most

    def _read(self, file: File) -> tuple[Loaded, int]:
        """It never waits for the model, or a busy server would pass for a slow store."""
        adapter = self._store.adapters.read(file)
        # Other rows' gates are zero, but zero times infinity would reach them all the same.
        if not all(
            np.isfinite(matrix).all() for pair in adapter.factors.values() for matrix in pair
        ):
            raise self._store.files.damaged(file.uri, "it has values that aren't finite")
        loaded = self._generator.load(adapter)
        return loaded, loaded.weights_rp.nbytes

    def _tokens(self, job: Job) -> list[int]:
        """Without texts it is the bare question, just as adapters saw questions in training."""
        chat = self._generator.chat
        if job.texts:
            return reading_prompt(chat, job.question, at_the_ends(job.texts), job.history)
        return chat.prompt(job.question, job.history)

    def _contest(
        self, job: Job, shares: dict[int, float], loaded: dict[int, Loaded]
    ) -> Prompt | None:
        """An adapter expects its own passage's words, so it knows the questions meant for it."""
        if job.rule != "route" or len(shares) < 2:
            return None
        asking = self._generator.chat.asking(job.question, JUDGED_TOKENS)
        rows = [[(loaded[n], 1.0)] for n in shares]
        judged = range(asking.first_target, len(asking.tokens))
        return Prompt([*asking.tokens], rows, 0, shares=[*shares.values()], judged=judged)

    def _prompts(
        self, job: Job, blank: Prompt, shares: dict[int, float], loaded: dict[int, Loaded]
    ) -> list[Prompt]:
        alone = [[(loaded[n], job.strength)] for n in shares]
        match job.rule if len(shares) > 1 else None:
            case "rag-sequence":
                return [replace(blank, rows=[row]) for row in alone]
            case "rag-token":
                return [replace(blank, rows=alone, shares=[*shares.values()])]
            case "ties":
                merged = self._generator.tied([*loaded.values()])
                row = [(merged, job.strength)]
            case _:
                row = [(loaded[n], share * job.strength) for n, share in shares.items()]
        return [replace(blank, rows=[row])]


def _shares(job: Job) -> dict[int, float]:
    """Of the hits whose adapters are needed, by their place."""
    hits = {n: hit for n, hit in enumerate(job.hits) if hit.adapter}
    hits = rivals(hits) if job.rule == "route" else hits
    weights = weights_of([*hits.values()], job.rule)
    return {n: weight for n, weight in zip(hits, weights, strict=True) if weight}


def _begins(job: Job, tokens: list[int], contest: Prompt) -> bool:
    return job.strength == 1 and tokens[: len(contest.tokens)] == contest.tokens


def _winner(shares: dict[int, float], run: Run) -> dict[int, float]:
    return {list(shares)[run.going[0]]: 1.0}


def _reply(job: Job, shares: dict[int, float], runs: list[Run]) -> Reply:
    best = runs[0]
    if best.prompt.judged:
        shares = _winner(shares, best)
    elif len(runs) > 1:  # RAG-Sequence's fast decoding: no chance for what an adapter didn't write
        votes: dict[str, float] = defaultdict(lambda: -math.inf)
        for run, share in zip(runs, shares.values(), strict=True):
            votes[run.text] = np.logaddexp(votes[run.text], math.log(share) + run.log_chance)
        best = max(runs, key=lambda run: votes[run.text])
    weights = [shares.get(n, 0.0) * job.strength for n in range(len(job.hits))]
    return Reply(
        best.text, weights, Usage(len(best.prompt.tokens), len(best.written)), best.truncated
    )
