"""The report that each bake leaves in the store, whether or not it went well."""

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


class Run(BaseModel):
    started: datetime
    finished: datetime
    error: Failure | None
    snapshot: int | None
    committed: bool
    documents: DocumentCounts | None
    passages: PassageCounts | None
    """None, as the two above, if it failed before it had a plan."""
    stages: dict[str, StageFigures]
    problems: list[str]
    """The first 100."""
    versions: dict[str, str]
    devices: dict[str, Device] = {}
