"""What every reader does."""

from collections.abc import Callable, Sequence
from typing import Protocol

from lorakiln.answering.candidate import Candidate
from lorakiln.answering.request import Query


class Reader(Protocol):
    """Readers that are equal share a batch."""

    def read(self, queries: Sequence[Query], between_passes: Callable[[], None]) -> list[Candidate]:
        """Answers each query from the text of its hits, of which there is at least one."""
