"""Reads awkward inputs at two sizes, and prints how much time and memory grow for ten times."""

import json
import resource
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from benchmarks.tables import header, row
from lorakiln.corpus.scan import scan
from lorakiln.schemas.settings import resolve
from tests.formats.test_docx import docx, paragraph


def each(template: str, count: int) -> str:
    return "".join(map(template.format, range(count)))


# The larger size, and the file for a size.
INPUTS: dict[str, tuple[int, Callable[[int], str | bytes]]] = {
    "posts.html": (20_000, lambda n: each("<header>Post {0}</header><p>It says {0}.</p>", n)),
    "line-numbers.html": (
        50_000,
        lambda n: "<pre>" + each('<span class="lineno">{0}</span>say({0})\n', n),
    ),
    "columns.html": (
        10_000,
        lambda n: f"<table><tr>{each('<th>c{}', n)}{each('<tr><td>r{0}<td>{0}', n)}</table>",
    ),
    "columns.md": (
        10_000,
        lambda n: each("| c{} ", n) + "|\n" + "|-" * n + "|\n" + each("| r{0} | {0} |\n", n),
    ),
    "columns.csv": (10_000, lambda n: "id,text" + each(",c{}", n) + each("\n{0},Row {0}.", n)),
    "empty-paragraphs.docx": (
        300_000,
        lambda n: docx(each('<w:p w:rsidR="{}"/>', n) + paragraph("The end.")),
    ),
    "underlined-paragraph.md": (100_000, lambda n: each("w{} ", n) + "\n---\n" + each("v{} ", n)),
    "wrapped.json": (
        30_000,
        lambda n: json.dumps({"data": [{"text": f"Row {i}."} for i in range(n)]}),
    ),
}


def measure(file: Path) -> tuple[float, float]:
    """Returns the CPU seconds, and the process's peak memory in MB."""
    config, began = resolve(None, None, None), time.process_time()
    with scan([file], config.chunking, config.source) as corpus:
        assert corpus.documents, corpus.problems
    return time.process_time() - began, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def main() -> None:
    header("input", "larger size", "CPU seconds", "growth", "peak MB", "growth")
    for name, (size, make) in INPUTS.items():
        figures = []
        for count in (size // 10, size):
            with tempfile.TemporaryDirectory() as folder, ProcessPoolExecutor(1) as fresh:
                data = make(count)
                (file := Path(folder) / name).write_bytes(
                    data.encode() if isinstance(data, str) else data
                )
                figures.append(fresh.submit(measure, file).result())
        (seconds, memory), (more_seconds, more_memory) = figures
        growth = f"{more_seconds / seconds:.1f}x", f"{more_memory / memory:.1f}x"
        row(name, f"{size:,}", f"{more_seconds:.1f}", growth[0], f"{more_memory:.0f}", growth[1])


if __name__ == "__main__":
    main()
