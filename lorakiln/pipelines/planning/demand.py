"""Orders a bake's units by a question log. Only counts leave the log, and never its text."""

import logging
from collections import Counter
from collections.abc import Callable
from functools import lru_cache

from lorakiln.corpus.spool import Spool
from lorakiln.pipelines.options import BakeOptions
from lorakiln.pipelines.planning.baseline import Baseline
from lorakiln.pipelines.planning.plan import Layout
from lorakiln.question_log.files import LogFiles
from lorakiln.question_log.heat import Heat, visible
from lorakiln.schemas.records import Passage
from lorakiln.schemas.work import Unit
from lorakiln.store.erasure import Erasure
from lorakiln.store.store import Store

log = logging.getLogger(__name__)


def hottest_first(
    store: Store, baseline: Baseline, layout: Layout, spool: Spool, options: BakeOptions
) -> Callable[[list[Unit]], list[Unit]]:
    """Returns what sorts units by their hottest passage, and drops those below `min_questions`."""
    if options.question_log is None:
        return list
    files, stored = LogFiles(options.question_log, store), lru_cache(64)(store.parts.passages)
    if not files.exists():
        log.warning("%s holds no question log yet, so every passage counts as cold", files.uri)
    elif not options.dry_run:
        files.register()

    def texts(document: str) -> list[Passage]:
        if document not in layout.carried:
            return list(spool.passages([document]))
        passages = stored(baseline.part(baseline.documents[document][0]).passages)
        return [passage for passage in passages if passage.document == document]

    def choose(units: list[Unit]) -> list[Unit]:
        if not units or options.max_passages == 0:
            return units
        heat, counts = Heat(), Counter[str]()
        erasure = Erasure.of(store, baseline.snapshot) if baseline.snapshot else Erasure()
        for table in visible(files, erasure):
            heat.add(table)
        for row, count in heat.of((r for rs in layout.parts.values() for r in rs), texts).items():
            counts[row.text_key] += count

        def rank(unit: Unit) -> tuple[int, int]:
            own = [counts[key] for key in unit.passages]
            return max(own), sum(own)

        hot = (unit for unit in units if rank(unit)[0] >= (options.min_questions or 0))
        return sorted(hot, key=rank, reverse=True)

    return choose
