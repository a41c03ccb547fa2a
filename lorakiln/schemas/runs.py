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


class Run(BaseModel):
    started: datetime
    finished: datetime
    error: Failure | None
    snapshot: int | None
    committed: bool
    documents: DocumentCounts | None
    passages: PassageCounts | None
    """This and `documents` are None if the bake failed before it had a plan."""
    stages: dict[str, StageFigures]
    problems: list[str]
    """Lists the first 100 problems."""
    versions: dict[str, str]
    devices: dict[str, Device] = {}
