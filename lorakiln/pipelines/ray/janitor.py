"""Ends an embedded Ray's processes, however it or its driver ends. Its agents would linger.

Run as a script, it waits for its standard input to close, which the driver's death does too.
"""

import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import psutil

_MARK = "LORAKILN_RAY_FOLDER"


@contextmanager
def janitor(folder: str) -> Iterator[dict[str, str]]:
    """Yields the variables to start Ray with. All its processes inherit them, orphans too."""
    # -P keeps this folder off the path, where gc.py and the like would hide Python's own modules.
    command, quiet = [sys.executable, "-P", __file__, folder], subprocess.DEVNULL
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=quiet, stderr=quiet, start_new_session=True
    ) as process:
        try:
            yield {_MARK: folder, "SPT_NOENV": "1"}  # or a process's title would overwrite them
        finally:
            _clean_up(folder)
            process.kill()


def _clean_up(folder: str) -> None:
    for _ in range(5):  # one may start another before it is killed
        everyone = psutil.process_iter(["environ"])
        marked = [each for each in everyone if (each.info["environ"] or {}).get(_MARK) == folder]
        if not marked:
            break
        for process in marked:
            with suppress(psutil.Error):
                process.kill()
        psutil.wait_procs(marked, timeout=2)
    shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    sys.stdin.read()
    _clean_up(sys.argv[1])
