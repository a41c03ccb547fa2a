"""The files that a command is asked to write: checked before the work, and written whole."""

import os
import tempfile
from collections.abc import Sequence
from pathlib import Path

from lorakiln.objects.locate import reason
from lorakiln.schemas.errors import ConfigError


def require_writable(names: Sequence[str | None], besides: str | None) -> list[Path | None]:
    """`besides` is the command's input, which no output may replace."""
    taken = {Path(besides).expanduser().resolve()} if besides else set()
    paths = [None if name is None else Path(name).expanduser().resolve() for name in names]
    for name, path in zip(names, paths, strict=True):
        if name is None or path is None:
            continue
        if "://" in name:
            raise ConfigError(f"can't write to {name}: name a local file")
        if path in taken:
            raise ConfigError(f"{name} is named twice, and would be overwritten")
        if path.exists() and not path.is_file():
            raise ConfigError(f"can't write to {name}: it is not a plain file")
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=path.parent).close()
        except OSError as error:
            raise ConfigError(f"can't write to {name}: {reason(error)}") from error
        taken.add(path)
    return paths


def write_whole(path: Path, text: str) -> None:
    partial = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        partial.write_text(text, encoding="utf-8")
        partial.replace(path)
    except OSError as error:
        partial.unlink(missing_ok=True)
        raise ConfigError(f"can't write to {path}: {reason(error)}") from error
