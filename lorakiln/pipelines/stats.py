"""Counts what a bake's stages do, through all its attempts to commit."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import astuple

from lorakiln.pipelines.executor import StageResult
from lorakiln.schemas.results import Device
from lorakiln.schemas.runs import StageFigures


class BakeStats:
    def __init__(self) -> None:
        self.tokens: Counter[str] = Counter()
        self.characters: dict[str, float] = defaultdict(float)
        """Sums by stage the lengths of the passages that were finished."""
        self.trained = 0
        """Counts the passages of the units that were trained."""
        self.without_pairs = self.short_of_pairs = 0
        self.committed = False
        self.committed_seconds = 0.0
        """Gives the time of augmenting and training that a snapshot already accounts for."""
        self._spans: dict[str, list[tuple[float, float]]] = defaultdict(list)
        self._nodes: dict[str, set[str]] = defaultdict(set)
        self._devices: dict[str, set[Device]] = defaultdict(set)
        self._done: Counter[str] = Counter()
        self._failures: Counter[str] = Counter()

    def add(self, result: StageResult) -> None:
        self._spans[result.stage].append((result.started, result.finished))
        self._nodes[result.stage].add(result.node)
        self._devices[result.stage].add(result.device)
        self._failures[result.stage] += sum(bool(outcome.error) for outcome in result.outcomes)
        for outcome in (outcome for outcome in result.outcomes if not outcome.error):
            self.tokens[result.stage] += outcome.tokens
            self._done[result.stage] += 1
            self.without_pairs += bool(outcome.fit and not outcome.fit.pairs)
            self.short_of_pairs += outcome.falls_short

    def seconds(self, stage: str) -> float:
        """Returns the time in which any of the stage's actors was at work."""
        seconds = reached = 0.0
        for started, finished in sorted(self._spans[stage]):
            seconds += max(0, finished - max(started, reached))
            reached = max(reached, finished)
        return seconds

    def devices(self) -> dict[str, Device]:
        return {stage: _joined(devices) for stage, devices in self._devices.items()}

    def stages(self) -> dict[str, StageFigures]:
        return {
            name: StageFigures(
                self._done[name],
                self._failures[name],
                self.tokens[name],
                self.seconds(name),
                len(nodes),
            )
            for name, nodes in self._nodes.items()
        }


def _joined(devices: Iterable[Device]) -> Device:
    columns = zip(*map(astuple, devices), strict=True)
    device, *rest = (", ".join(sorted({each for each in values if each})) for values in columns)
    return Device(device, *(value or None for value in rest))
