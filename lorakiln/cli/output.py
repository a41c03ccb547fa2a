"""Prints a command's result, for people or as JSON, and writes the files that it is asked for."""

import json
import os
import sys
import tempfile
from collections.abc import Iterable, Sequence
from dataclasses import asdict
from pathlib import Path

from lorakiln.objects.locate import reason
from lorakiln.schemas.errors import ConfigError
from lorakiln.schemas.escaping import escaped_line

LISTED = 20
"""A list for people stops after so many entries. `--json` has the others."""


def show(result: object, lines: Iterable[str], as_json: bool) -> None:
    """Prints the result as JSON, or else the lines, in which nothing can act on a terminal."""
    if as_json:
        print_json(result)
    else:
        print(*map(escaped_line, lines), sep="\n", flush=True)


def print_json(result: object) -> None:
    print(json.dumps(result, default=asdict), flush=True)


def print_row(row: object) -> None:
    """Prints a line of JSON for people to edit, with letters as they are wherever that is safe."""
    line = json.dumps(row, ensure_ascii=False)
    is_safe = line.isprintable() and (sys.stdout.encoding or "").lower() == "utf-8"
    print(line if is_safe else json.dumps(row))


def counted(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def require_writable(names: Sequence[str | None], besides: str | None) -> list[Path | None]:
    """Returns the outputs' paths, checked before the work. None may replace the input `besides`."""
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
    """Replaces the file at once, so that a failure leaves no half of it."""
    partial = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        partial.write_text(text, encoding="utf-8")
        partial.replace(path)
    except OSError as error:
        partial.unlink(missing_ok=True)
        raise ConfigError(f"can't write to {path}: {reason(error)}") from error
