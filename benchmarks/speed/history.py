"""Gets an earlier commit's package from git's history."""

import io
import subprocess
import tarfile
from pathlib import Path

ROOT = Path(__file__).parents[2]


def checked_out(commit: str, folder: Path) -> Path:
    """Puts the commit's `lorakiln` in the folder, and returns the folder."""
    command = ["git", "archive", commit, "lorakiln"]
    archive = subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, check=True).stdout
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        files.extractall(folder, filter="data")
    return folder
