"""Runs a peer in its own environment, on the CPU and with no network."""

import json
import os
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from benchmarks.speed.peers.protocol import Job
from lorakiln.models.chat import Sample

ROOT = Path(__file__).parents[3]
_ENVIRONMENT = {
    "HF_HUB_OFFLINE": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "WANDB_MODE": "disabled",
    "JAX_PLATFORMS": "cpu",
    "JAX_COMPILATION_CACHE_DIR": str(ROOT / ".tools/skyrl/compiled"),
    # As `keep_freed_memory` does for our trainer and PEFT.
    "MALLOC_MMAP_MAX_": "0",
    "MALLOC_TRIM_THRESHOLD_": str(2**31 - 1),
    "MALLOC_TOP_PAD_": str(64 << 20),
}


class PeerProcess:
    def __init__(self, name: str, process: subprocess.Popen[str], log: Path) -> None:
        self._name, self._process, self._log = name, process, log

    def train(self, steps: list[list[Sample]]) -> tuple[float, list[float]]:
        """Returns the seconds that the steps took, and each one's loss."""
        batches = [[(each.tokens, each.first_target) for each in samples] for samples in steps]
        print(json.dumps(batches), file=self._process.stdin, flush=True)
        if not (reply := self._process.stdout.readline()):
            raise SystemExit(f"{self._name} failed:\n{self._log.read_text()[-2000:]}")
        seconds, losses = json.loads(reply)
        return seconds, losses


@contextmanager
def started(name: str, job: Job) -> Iterator[PeerProcess]:
    python = ROOT / ".tools" / name / "bin/python"
    if not python.exists():
        raise SystemExit(f"{python} is missing; run `make .tools/{name}/installed`")
    with (
        tempfile.TemporaryDirectory() as home,
        (log := Path(home, "log")).open("w") as errors,
        subprocess.Popen(
            [python, "-m", f"benchmarks.speed.peers.{name}"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=errors,
            cwd=ROOT,
            env=os.environ | _ENVIRONMENT | {"HF_HOME": home},
            text=True,
        ) as process,
    ):
        print(json.dumps(job), file=process.stdin, flush=True)
        yield PeerProcess(name, process, log)
