"""Shows progress on standard error: a bar at a terminal, and a few lines in a log.

Code at any depth says what it is `doing`. That reaches the innermost display, or from a worker the
driver's, and otherwise nobody.
"""

import logging
import threading
import time
from abc import abstractmethod
from collections.abc import Callable, Collection, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, Self, TypeVar

from rich.console import Console
from rich.progress import (
    BarColumn,
    Progress,
    ProgressColumn,
    SpinnerColumn,
    TaskProgressColumn,
    TextColumn,
    TimeElapsedColumn,
)

log = logging.getLogger(__name__)
"""With its level set to INFO, this logger gets the lines that the console would."""

T = TypeVar("T")

_LINE_SECONDS = 30
_EARLY_LINE_SECONDS = 10
"""The pause between lines in the first minute, if there is news."""
_LONGEST_PAUSE_SECONDS = 600
"""Without news, the pauses double up to this."""


@dataclass
class ActivityListener:
    hear: Callable[[str], None]
    activity: str = ""

    def say(self, activity: str) -> None:
        if activity != self.activity:
            self.activity = activity
            self.hear(activity)


listener: ContextVar[ActivityListener | None] = ContextVar("listener", default=None)
_display: ContextVar["_Display | None"] = ContextVar("display", default=None)


@contextmanager
def doing(activity: str) -> Iterator[Callable[[str], None]]:
    """Names what the block does, as "loading the model". Yields a function that words it anew."""
    current = listener.get() or ActivityListener(lambda _: None)
    before = current.activity
    current.say(activity)
    try:
        yield current.say
    finally:
        current.say(before)


def part_by_part(activity: str, parts: Collection[T]) -> Iterator[T]:
    """Yields the parts, and says which is in hand if there are several."""
    with doing(activity) as say:
        for count, part in enumerate(parts, 1):
            say(f"{activity} (part {count:,} of {len(parts):,})" if len(parts) > 1 else activity)
            yield part


def listening(hear: Callable[[str], None]) -> AbstractContextManager[None]:
    """Calls `hear` with each activity of the block, and with "" when there is none."""
    return _holding(listener, ActivityListener(hear))


@contextmanager
def _holding(variable: ContextVar[T], value: T) -> Iterator[None]:
    before = variable.get()
    variable.set(value)
    try:
        yield
    finally:
        variable.set(before)


class _Display(ExitStack):
    """Keeps a line up to date, even while its owner is blocked. An inner one takes its place."""

    def __init__(self, visible: bool, *columns: str | ProgressColumn, transient: bool) -> None:
        super().__init__()
        self._logged = visible and log.level == logging.INFO
        self._console = Console(
            stderr=True, quiet=not visible or self._logged, highlight=False, markup=False
        )
        self._live = visible and not self._logged and self._console.is_terminal
        self._bars = Progress(*columns, console=self._console, transient=transient)
        self._bar = self._bars.add_task("", total=1)
        self._lock, self._closed = threading.RLock(), threading.Event()
        self._opened = self._printed = time.monotonic()
        self._activity, self._is_shown = "", False
        self._pause, self._printed_state = _LINE_SECONDS, self._state()

    def __enter__(self) -> Self:
        if outer := _display.get():
            outer._set_shown(False)
            self.callback(outer._set_shown, True)
        self.enter_context(_holding(_display, self))
        self.enter_context(listening(self._hear))
        self._set_shown(True)
        self.callback(self._set_shown, False)
        self.callback(self._closed.set)
        threading.Thread(target=self._tick, daemon=True).start()
        return self

    def _set_shown(self, is_shown: bool) -> None:
        with self._lock:
            self._is_shown, self._printed = is_shown, time.monotonic()
            self._draw()
            if self._live:
                (self._bars.start if is_shown else self._bars.stop)()

    def _hear(self, activity: str) -> None:
        self._activity = activity
        self._update()

    def _tick(self) -> None:
        while not self._closed.wait(1):
            self._update()

    def _update(self) -> None:
        with self._lock:
            self._draw()
            now, has_news = time.monotonic(), self._state() != self._printed_state
            usual = _EARLY_LINE_SECONDS if now - self._opened <= 60 else _LINE_SECONDS
            is_due = now - self._printed >= (usual if has_news else self._pause)
            if is_due and self._is_shown and not self._live and (line := self._line()):
                self._say(line)
                self._printed, self._printed_state = now, self._state()
                longer = min(2 * self._pause, _LONGEST_PAUSE_SECONDS)
                self._pause = _LINE_SECONDS if has_news else longer

    def _say(self, line: str) -> None:
        self._console.print(line, soft_wrap=True)
        if self._logged:
            log.info("%s", line, extra={"fields": self._fields()})

    @abstractmethod
    def _state(self) -> object:
        """Returns something that changes whenever there is news."""

    @abstractmethod
    def _draw(self) -> None: ...

    @abstractmethod
    def _line(self) -> str: ...

    @abstractmethod
    def _fields(self) -> dict[str, object]: ...


class Steps(_Display):
    """Shows what is being done between stages, and leaves no trace of a step that is short."""

    def __init__(self, visible: bool) -> None:
        text = TextColumn("{task.description}", markup=False)
        super().__init__(visible, SpinnerColumn(), text, transient=True)

    def _state(self) -> object:
        return self._activity

    def _draw(self) -> None:
        self._bars.update(self._bar, description=self._line())

    def _line(self) -> str:
        spent = clock(time.monotonic() - self._opened)
        return self._activity and f"{self._activity[0].upper()}{self._activity[1:]}, at {spent}"

    def _fields(self) -> dict[str, object]:
        return {"stage": self._activity.partition(" ")[0]}


class StageProgress(_Display):
    """Shows how much of a stage is done, how long the rest will take, and where it runs."""

    def __init__(self, label: str, total: int, visible: bool) -> None:
        self._label, self._total, self._done = label, total, 0.0
        self._began = time.monotonic()
        self._devices: dict[str, dict[str, None]] = {}
        note = TextColumn("{task.description}", markup=False)
        columns = (f"{label:<10}", BarColumn(), TaskProgressColumn(), TimeElapsedColumn(), note)
        super().__init__(visible, *columns, transient=False)

    def __exit__(self, kind: type[BaseException] | None, *details: Any) -> None:
        self._closed.set()
        super().__exit__(kind, *details)
        if kind is None and not self._live:
            extent = "done" if self._done >= self._total else f"{self._share():.0%}"
            spent = clock(time.monotonic() - self._opened)
            self._say(", ".join([f"{self._label}: {extent} in {spent}", *self._notes()]))

    def runs_on(self, stage: str, device: str) -> None:
        """Names the stage's device in every line from now on."""
        with self._lock:
            self._devices.setdefault(stage, {})[device] = None

    def advance(self, more: float) -> None:
        self.show(self._done + more)

    def show(self, done: float | None) -> None:
        """Takes how many of the tasks are done, or None until work has begun."""
        if not self._done and (done is None or self._activity):
            self._began = time.monotonic()  # loading says nothing about the pace
        self._done = max(self._done, done or 0)
        self._update()

    def _state(self) -> object:
        return f"{self._share():.0%}", self._activity

    def _share(self) -> float:
        most = 1 if self._closed.is_set() else 0.99  # 100% is for when the stage has ended
        return min(self._done / self._total, most) if self._total else most

    def _notes(self) -> list[str]:
        places = [f"{stage} on {' and '.join(each)}" for stage, each in self._devices.items()]
        if self._closed.is_set():
            return places
        left = self._done and (time.monotonic() - self._began) * (self._total / self._done - 1)
        estimate = f"about {clock(left)} left" if left >= 1 else ""
        return [*filter(None, [estimate, self._activity]), *places]

    def _draw(self) -> None:
        self._bars.update(self._bar, completed=self._share(), description=", ".join(self._notes()))

    def _line(self) -> str:
        spent = clock(time.monotonic() - self._opened)
        return ", ".join([f"{self._label}: {self._share():.0%} after {spent}", *self._notes()])

    def _fields(self) -> dict[str, object]:
        return {"stage": self._label.lower(), "done": round(self._done, 2), "total": self._total}


def clock(seconds: float) -> str:
    return str(timedelta(seconds=round(seconds)))
