"""Clears up if the driver is killed: Ray's agents would linger, and its folder stay.

Run as a script, it waits for its standard input to close, which the driver's death does too.
"""

import select
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import psutil


@contextmanager
def janitor(folder: str, processes: list[psutil.Process]) -> Iterator[None]:
    # -P keeps this folder off the path, where gc.py and the like would hide Python's own modules.
    command = [sys.executable, "-P", __file__, folder, *(str(each.pid) for each in processes)]
    quiet = subprocess.DEVNULL
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=quiet, stderr=quiet, start_new_session=True
    ) as process:
        try:
            yield
        finally:
            process.kill()


def _clean_up(folder: str, *pids: str) -> None:
    processes: set[psutil.Process] = set()
    for pid in pids:
        with suppress(psutil.Error):
            processes.add(psutil.Process(int(pid)))  # and won't take a later one for it
    seen: set[int] = set()
    while not select.select([sys.stdin], [], [], 0.5)[0]:
        # Workers come later, and once their parent has died nothing says whose they were.
        alive = set(psutil.pids())
        processes = {process for process in processes if process.pid in alive}
        for pid in sorted(alive - seen):
            with suppress(psutil.Error):
                if (process := psutil.Process(pid)).parent() in processes:
                    processes.add(process)
        seen = alive
    for process in processes:
        with suppress(psutil.Error):
            process.kill()
    psutil.wait_procs(list(processes), timeout=2)
    shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    _clean_up(*sys.argv[1:])
