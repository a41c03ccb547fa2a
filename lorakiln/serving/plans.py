"""Turns a job's rule into prompts, and their runs back into one reply."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from lorakiln.generation.slots import Loaded
from lorakiln.models.chat import Chat
from lorakiln.models.prompts import at_the_ends, reading_prompt
from lorakiln.schemas.asking import Sampling
from lorakiln.schemas.results import Usage
from lorakiln.serving.jobs import Job, Reply, rivals, weights_of
from lorakiln.serving.runs import Prompt, Run
from lorakiln.serving.scheduler import MOST_SLOTS

JUDGED_TOKENS = 64
"""How much of a question `route` looks at."""


class Plan:
    def __init__(self, job: Job, chat: Chat, context_length: int) -> None:
        self._job, self._chat = job, chat
        if job.texts:
            self._tokens = reading_prompt(chat, job.question, at_the_ends(job.texts), job.history)
        else:  # the bare question, just as adapters saw questions in training
            self._tokens = chat.prompt(job.question, job.history)
        hits = {n: hit for n, hit in enumerate(job.hits) if hit.adapter}
        hits = rivals(hits) if job.rule == "route" else hits
        weights = zip(hits, weights_of([*hits.values()], job.rule), strict=True)
        self._shares = {n: weight for n, weight in weights if weight}
        self._limit = context_length
        if job.rule == "rag-token" and len(self._shares) > 1:  # each row holds the whole prompt
            self._limit = min(context_length, MOST_SLOTS // len(self._shares))
        self.fits = len(self._tokens) < self._limit
        self.files = {n: file for n in self._shares if (file := hits[n].adapter)}
        self.loaded: dict[int, Loaded] = {}
        """Those files, by the place of their hits."""

    def contest_apart(self) -> Prompt | None:
        """None if there is no contest, or if its winner can go straight on into the answer."""
        if not (contest := self._contest()):
            return None
        goes_on = self._job.strength == 1 and self._tokens[: len(contest.tokens)] == contest.tokens
        return None if goes_on else contest

    def decide(self, contest: Run) -> None:
        self._shares = {list(self._shares)[contest.going[0]]: 1.0}

    def prompts(
        self, max_tokens: int, sampling: Sampling, tied: Callable[[Sequence[Loaded]], Loaded]
    ) -> list[Prompt]:
        job, shares, loaded = self._job, self._shares, self.loaded
        room = min(max_tokens, self._limit - len(self._tokens))
        blank = Prompt(self._tokens, [], room, bool(job.texts), sampling)
        if contest := self._contest():
            return [replace(blank, rows=contest.rows, shares=contest.shares, judged=contest.judged)]
        alone = [[(loaded[n], job.strength)] for n in shares]
        match job.rule if len(shares) > 1 else None:
            case "rag-sequence":
                return [replace(blank, rows=[row]) for row in alone]
            case "rag-token":
                return [replace(blank, rows=alone, shares=[*shares.values()])]
            case "ties":
                row = [(tied([*loaded.values()]), job.strength)]
            case _:
                row = [(loaded[n], share * job.strength) for n, share in shares.items()]
        return [replace(blank, rows=[row])]

    def reply(self, runs: Sequence[Run]) -> Reply:
        places = range(len(self._job.hits))
        if not self.fits:
            cause = (
                f"the prompt has {len(self._tokens)} tokens, and there is room for {self._limit}"
            )
            return Reply("", [0.0 for _ in places], Usage(), overflow=cause)
        best = runs[0] if len(runs) == 1 else _likeliest(runs, [*self._shares.values()])
        if best.prompt.judged:
            self.decide(best)
        weights = [self._shares.get(n, 0.0) * self._job.strength for n in places]
        usage = Usage(len(self._tokens), len(best.written))
        return Reply(best.text, weights, usage, best.truncated)

    def _contest(self) -> Prompt | None:
        """An adapter expects its own passage's words, so it knows the questions meant for it."""
        if self._job.rule != "route" or len(self._shares) < 2:
            return None
        asking = self._chat.asking(self._job.question, JUDGED_TOKENS)
        rows = [[(self.loaded[n], 1.0)] for n in self._shares]
        judged = range(asking.first_target, len(asking.tokens))
        return Prompt([*asking.tokens], rows, 0, shares=[*self._shares.values()], judged=judged)


def _likeliest(runs: Sequence[Run], shares: Sequence[float]) -> Run:
    """RAG-Sequence's fast decoding: an adapter gives no chance to what it didn't write."""
    votes: dict[str, float] = defaultdict(lambda: -math.inf)
    for run, share in zip(runs, shares, strict=True):
        votes[run.text] = np.logaddexp(votes[run.text], math.log(share) + run.log_chance)
    return max(runs, key=lambda run: votes[run.text])
