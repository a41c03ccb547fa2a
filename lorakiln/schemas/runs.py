"""Defines the report that each bake leaves in the store, whether or not it succeeded."""

from dataclasses import dataclass
from datetime import datetime

from pydantic import BaseModel

from lorakiln.schemas.results import Device, DocumentCounts, PassageCounts


@dataclass(frozen=True)
class StageFigures:
    tasks: int
    failures: int
    tokens: int
    seconds: float
    nodes: int


@dataclass(frozen=True)
class Failure:
    kind: str
    message: str


@dataclass(frozen=True)
class Stale:
    """Counts the stored documents that are served as they were, since a file can't be read."""

    file: str
    """Is a file or folder below its source. If it is empty, any file may be meant."""
    documents: int
    reason: str


def stale_failure(documents: int) -> Failure:
    return Failure(
        "refused",
        f"stale documents: {documents:,}; their files can't be read, so their old text is served "
        "until you mend or delete those files, which `status` lists",
    )


class Run(BaseModel):
    started: datetime
    finished: datetime
    error: Failure | None
    snapshot: int | None
    committed: bool
    documents: DocumentCounts | None
    passages: PassageCounts | None
    """The counts of documents and passages are None if the bake failed before it had a plan."""
    stages: dict[str, StageFigures]
    problems: list[str]
    """Lists the first 100 problems."""
    versions: dict[str, str]
    devices: dict[str, Device] = {}
    stale: list[Stale] = []
    """Has all that was stale when this bake ended, whichever bake found it."""
