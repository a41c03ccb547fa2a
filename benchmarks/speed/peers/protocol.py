"""What the benchmark tells a peer's process, in lines of JSON, and what it answers."""

import json
import os
import sys
import time
from collections.abc import Callable
from typing import NamedTuple, Protocol


class Job(NamedTuple):
    folder: str
    dtype: str
    projections: list[str]
    rank: int
    alpha: float
    learning_rate: float
    adapters: int


Batch = list[tuple[list[int], int]]
"""One step of one adapter: each sample's tokens, and the place of its first target."""


class Peer(Protocol):
    def step(self, batches: list[Batch]) -> list[float]:
        """Takes a step of adapter n on batch n, and returns each one's mean loss on a target."""


def serve(start: Callable[[Job], Peer]) -> None:
    """Reads a job. Then answers each list of batches with the seconds it took, and their losses."""
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # a peer may log to either
    job = Job(*json.loads(sys.stdin.readline()))
    peer = start(job)
    for batches in map(json.loads, sys.stdin):
        started, losses = time.perf_counter(), []
        for first in range(0, len(batches), job.adapters):
            losses += peer.step(batches[first : first + job.adapters])
        print(json.dumps([time.perf_counter() - started, losses]), file=replies, flush=True)
