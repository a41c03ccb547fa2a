"""Shows a stage's progress on standard error: a bar at a terminal, and a few lines in a log."""

import logging
import time
from datetime import timedelta
from typing import Self

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

log = logging.getLogger(__name__)
"""With its level set to INFO, this logger gets the lines that the console would."""

_LINE_SECONDS = 30
_EARLY_LINE_SECONDS = 10
"""The pause between lines in a stage's first minute, if more has been done since the last."""


class StageProgress:
    """Shows how many of a stage's tasks are done, how long the rest will take, and where."""

    def __init__(self, label: str, total: int, visible: bool) -> None:
        self._label, self._total = label, total
        self._logged = visible and log.level == logging.INFO
        self._console = Console(
            stderr=True, quiet=not visible or self._logged, highlight=False, markup=False
        )
        self._live = visible and not self._logged and self._console.is_terminal
        columns = ("{task.description:<10}", BarColumn(), TaskProgressColumn(), TimeElapsedColumn())
        note = TextColumn("{task.fields[note]}", markup=False)
        self._bars = Progress(*columns, note, console=self._console, disable=not self._live)
        self._bar = self._bars.add_task(label, total=total, note="starting")
        self._opened = self._printed = time.monotonic()
        self._began: float | None = None
        self._done = self._printed_done = 0.0
        self._devices: dict[str, dict[str, None]] = {}

    def __enter__(self) -> Self:
        if self._live:
            self._bars.start()
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if self._live:
            self._bars.update(self._bar, completed=self._done, note=self._where().lstrip(", "))
            self._bars.stop()
        elif kind is None:
            extent = "done" if self._done >= self._total else f"{self._done / self._total:.0%}"
            self._say(f"{extent} in {clock(time.monotonic() - self._opened)}")

    def runs_on(self, stage: str, device: str) -> None:
        """Names the stage's device in every line from now on."""
        self._devices.setdefault(stage, {})[device] = None

    def advance(self, more: float) -> None:
        self.show(self._done + more)

    def show(self, done: float | None) -> None:
        """Takes how many of the tasks are done, or None until work has begun."""
        now, share, note = time.monotonic(), 0.0, "starting"
        if done is not None:
            self._began = self._began or now
            self._done = max(self._done, done)
        if self._began and self._done:
            share = min(self._done / self._total, 0.99)  # 100% is for when the stage has ended
            left = (now - self._began) * (self._total - self._done) / self._done
            note = f"about {clock(left)} left" if left >= 1 else "finishing"
        self._bars.update(self._bar, completed=share * self._total, note=note + self._where())
        has_news = self._printed_done < self._done < self._total
        early = has_news and now - (self._began or now) < 60
        if not self._live and now - self._printed >= (
            _EARLY_LINE_SECONDS if early else _LINE_SECONDS
        ):
            self._say(f"{share:.0%}, {note}")
            self._printed, self._printed_done = now, self._done

    def _where(self) -> str:
        each = self._devices.items()
        return "".join(f", {stage} on {' and '.join(devices)}" for stage, devices in each)

    def _say(self, text: str) -> None:
        self._console.print(line := f"{self._label}: {text}{self._where()}", soft_wrap=True)
        if self._logged:
            fields = {
                "stage": self._label.lower(),
                "done": round(self._done, 2),
                "total": self._total,
            }
            log.info("%s", line, extra={"fields": fields})


def clock(seconds: float) -> str:
    return str(timedelta(seconds=round(seconds)))
