"""Orders a bake's units by a question log. Only counts leave the log, and never its text."""

import logging
from collections import Counter
from collections.abc import Iterable, Mapping
from itertools import chain, starmap

from lorakiln.pipelines.baseline import Baseline
from lorakiln.pipelines.options import BakeOptions
from lorakiln.pipelines.planning.layout import Layout
from lorakiln.question_log.files import LogFiles
from lorakiln.question_log.heat import Heat, visible
from lorakiln.schemas.work import Unit
from lorakiln.store.erasure import Erasure

log = logging.getLogger(__name__)


def hottest_first(
    lacking: Mapping[str, tuple[str, ...]], baseline: Baseline, layout: Layout, options: BakeOptions
) -> Iterable[Unit]:
    """Sorts the units by their hottest passage, and drops those below `min_questions`."""

    def units() -> Iterable[Unit]:
        return starmap(Unit, lacking.items())

    if options.question_log is None:
        return units()
    files = LogFiles(options.question_log, store := baseline.store)
    if not files.exists():
        log.warning("%s holds no question log yet, so every passage counts as cold", files.uri)
    elif not options.dry_run:
        files.register()
    if not lacking or options.max_passages == 0:
        return units()
    heat, counts = Heat(), Counter[str]()
    erasure = Erasure.of(store, baseline.snapshot) if baseline.snapshot else Erasure()
    for table in visible(files, erasure):
        heat.add(table)
    for row, count in heat.of(layout.table.rows(), lambda id: layout.passages([id])).items():
        counts[row.text_key] += count

    def rank(unit: Unit) -> tuple[int, int]:
        own = [counts[key] for key in unit.passages]
        return max(own), sum(own)

    least = options.min_questions or 0
    hot = sorted(
        (unit for unit in units() if rank(unit)[0] >= max(1, least)), key=rank, reverse=True
    )
    return chain(hot, () if least else (unit for unit in units() if not rank(unit)[0]))
