"""load adapters -> compose -> generate, for many questions at once"""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice
from pathlib import Path

from lorakiln.models.composition import ties
from lorakiln.models.prompts import reading_prompt
from lorakiln.schemas.adapter import Adapter
from lorakiln.schemas.config import Precision
from lorakiln.schemas.records import File
from lorakiln.schemas.snapshot import Snapshot
from lorakiln.serving.cache import AdapterCache
from lorakiln.serving.generator import Completion, Generator, Prompt
from lorakiln.serving.jobs import Hit, Job, Reply, weights_of
from lorakiln.store.store import Store

LIKELIHOOD_WEIGHT = 0.15
"""In `route`. Below 1, because a question's tokens are not independent pieces of evidence."""
RIVAL_LOG_ODDS = 3
"""A hit that is further behind the best isn't considered. It would win by error, if at all."""

Load = Callable[[File], Adapter]


@dataclass(frozen=True)
class _Plan:
    weights: list[float]
    prompts: list[Prompt]
    shares: Sequence[float] = (1.0,)
    """The belief in each prompt's completion."""


class Answerer:
    """For one thread at a time."""

    def __init__(self, store: Store, snapshot: Snapshot, base: Path, precision: Precision) -> None:
        self._read = AdapterCache(store.adapters.read)
        warmup = self._read(snapshot.warmup.file) if snapshot.warmup else None
        self._generator = Generator(base, precision, warmup)

    def answer(self, jobs: Sequence[Job], max_tokens: int) -> list[Reply]:
        """Holds the adapters of all the jobs in memory at once."""
        load = lru_cache(None)(self._read)
        plans = [
            self._plan(*each, load) for each in zip(jobs, self._weigh(jobs, load), strict=True)
        ]
        prompts = [prompt for plan in plans for prompt in plan.prompts]
        completions = iter(self._generator.complete(prompts, max_tokens))
        return [
            Reply(
                _likeliest(list(islice(completions, len(plan.prompts))), plan.shares),
                plan.weights,
                len(plan.prompts[0].tokens),
            )
            for plan in plans
        ]

    def overflow(self, job: Job) -> str | None:
        """Why the job can't be answered, if its prompt is too long."""
        size, limit = len(self._tokens(job)), self._generator.context_length
        if size < limit:
            return None
        return f"the prompt has {size} tokens, and the base model takes {limit}"

    def _weigh(self, jobs: Sequence[Job], load: Load) -> list[list[float]]:
        """`route` gives all to one: argmax_n log p(n | question) + w log p(question | adapter n).

        An adapter expects the words of its own passage, so it knows the questions meant for it.
        """
        weights = [weights_of(job.hits, job.rule) for job in jobs]
        routed = {j: _rivals(job.hits) for j, job in enumerate(jobs) if job.rule == "route"}
        rivals = [(j, n, f) for j, each in routed.items() if len(each) > 1 for n, f in each.items()]
        questions = [(jobs[j].question, [(load(file), 1.0)]) for j, _, file in rivals]
        beliefs: dict[int, dict[int, float]] = {j: dict.fromkeys(r, 0) for j, r in routed.items()}
        for (j, n, _), chance in zip(rivals, self._generator.likelihoods(questions), strict=True):
            beliefs[j][n] = jobs[j].hits[n].log_odds + LIKELIHOOD_WEIGHT * chance
        for j, belief in beliefs.items():
            best = max(belief, key=belief.__getitem__, default=None)
            weights[j] = [float(n == best) for n in range(len(jobs[j].hits))]
        return weights

    def _plan(self, job: Job, shares: list[float], load: Load) -> _Plan:
        tokens, quoted = self._tokens(job), bool(job.texts)
        weights = [share * job.strength for share in shares]
        used = [(h.adapter, s) for h, s in zip(job.hits, shares, strict=True) if h.adapter and s]
        adapters, shares = [load(file) for file, _ in used], [share for _, share in used]
        alone = [[(adapter, job.strength)] for adapter in adapters]
        match job.rule if len(used) > 1 else None:
            case "rag-sequence":
                return _Plan(weights, [Prompt(tokens, quoted, [row]) for row in alone], shares)
            case "rag-token":
                return _Plan(weights, [Prompt(tokens, quoted, alone, shares)])
            case "ties":
                row = [(ties(adapters), job.strength)]
            case _:
                row = [(a, share * job.strength) for a, share in zip(adapters, shares, strict=True)]
        return _Plan(weights, [Prompt(tokens, quoted, [row])])

    def _tokens(self, job: Job) -> list[int]:
        """Without texts it is the bare question, just as adapters saw questions in training."""
        chat = self._generator.chat
        if job.texts:
            return reading_prompt(chat, job.question, job.texts[::-1])  # the best by the question
        return chat.prompt(job.question)


def _rivals(hits: Sequence[Hit]) -> dict[int, File]:
    best = max((hit.log_odds for hit in hits if hit.adapter), default=0)
    near = {n: hit.adapter for n, hit in enumerate(hits) if hit.log_odds > best - RIVAL_LOG_ODDS}
    return {n: file for n, file in near.items() if file}


def _likeliest(completions: list[Completion], shares: Sequence[float]) -> str:
    """RAG-Sequence's fast decoding: an adapter gives no chance to what it didn't write."""
    votes: dict[str, float] = defaultdict(float)
    for completion, share in zip(completions, shares, strict=True):
        votes[completion.text.strip()] += share * math.exp(completion.log_chance)
    return max(votes, key=votes.__getitem__)
