"""Shows a stage's progress on standard error: a bar at a terminal, and a few lines in a log."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TimeElapsedColumn

log = logging.getLogger(__name__)
"""With its own level set to INFO, it gets the lines in the console's place."""

_LINE_SECONDS = 30


@contextmanager
def stage_progress(label: str, total: int, visible: bool) -> Iterator[Callable[[float], None]]:
    """Yields a function to tell how many of the tasks are done, from when work has begun."""
    logged = log.level == logging.INFO
    console = Console(stderr=True, quiet=not visible or logged, highlight=False)
    live = visible and not logged and console.is_terminal
    columns = ("{task.description:<10}", BarColumn(), TaskProgressColumn(), TimeElapsedColumn())
    progress = Progress(*columns, "{task.fields[note]}", console=console, disable=not live)
    bar = progress.add_task(label, total=total, note="starting")
    opened = printed = time.monotonic()
    began: float | None = None
    shown = 0.0

    def say(text: str) -> None:
        console.print(f"{label}: {text}")
        if visible and logged:
            fields = {"stage": label.lower(), "done": round(shown, 2), "total": total}
            log.info("%s: %s", label, text, extra={"fields": fields})

    def show(done: float) -> None:
        nonlocal began, printed, shown
        now = time.monotonic()
        began = began or now
        if done <= shown:
            return
        shown = done
        share = min(done / total, 0.99)  # 100% is for when the stage has ended
        left = (now - began) * (total - done) / done
        note = f"about {clock(left)} left" if left >= 1 else "finishing"
        progress.update(bar, completed=share * total, note=note)
        if not live and now - printed >= _LINE_SECONDS:
            say(f"{share:.0%}, {note}")
            printed = now

    if live:
        progress.start()
    try:
        yield show
        progress.update(bar, completed=shown, note="")
    finally:
        if live:
            progress.stop()
    if not live:
        extent = "done" if shown >= total else f"{shown / total:.0%}"
        say(f"{extent} in {clock(time.monotonic() - opened)}")


def clock(seconds: float) -> str:
    return str(timedelta(seconds=round(seconds)))
