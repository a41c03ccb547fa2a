"""Says what a log shows: the hot passages, the unanswered questions and the disliked answers."""

import time
from collections import Counter
from datetime import UTC, datetime
from functools import lru_cache

import pyarrow as pa
import pyarrow.compute as pc

from lorakiln.objects.locate import Location
from lorakiln.question_log.askings import unanswered
from lorakiln.question_log.files import LogFiles
from lorakiln.question_log.heat import Heat, visible
from lorakiln.question_log.rows import IS_ANSWER, SCHEMA
from lorakiln.schemas.asking import require_positive
from lorakiln.schemas.durations import Duration, argument_seconds
from lorakiln.schemas.errors import InputError
from lorakiln.schemas.questions import (
    BREAK_EVEN,
    DEFAULT_TOP,
    Disliked,
    HotPassage,
    QuestionsReport,
    Unanswered,
)
from lorakiln.schemas.records import Passage
from lorakiln.schemas.snapshot import Snapshot, part_number
from lorakiln.store.erasure import Erasure
from lorakiln.store.parallel import in_parallel
from lorakiln.store.store import Store
from lorakiln.text.sentences import words


def questions(
    store: Location,
    question_log: Location,
    *,
    since: Duration | None = None,
    top: int = DEFAULT_TOP,
) -> QuestionsReport:
    """Sums up a question log, or its last `since`, with at most `top` entries in each list."""
    require_positive("top", top)
    start = 0 if since is None else max(0, time.time() - argument_seconds("since", since))
    oldest, source = datetime.fromtimestamp(start, UTC), Store(store)
    files, snapshot = LogFiles(question_log, source), source.current()
    if not files.exists():
        raise InputError(
            f"{files.uri} holds no question log; check the path, or serve with --question-log first"
        )
    files.register()
    erasure, heat, feedback = Erasure.of(source, snapshot), Heat(), [SCHEMA.empty_table()]
    for table in visible(files, erasure, oldest):
        heat.add(table)
        feedback.append(table.filter(~IS_ANSWER))
    outcomes = list(map(unanswered, heat.askings))
    rated, disliked = _rated(files, pa.concat_tables(feedback))
    return QuestionsReport(
        snapshot=snapshot.number,
        questions=len(outcomes),
        answered=outcomes.count(None),
        up=rated - len(disliked),
        down=len(disliked),
        hot=_hot(heat, source, snapshot)[:top],
        unanswered=_grouped(Counter(each for each in outcomes if each is not None))[:top],
        disliked=disliked[:top],
        problems=list(files.damaged.values()),
    )


def _hot(heat: Heat, store: Store, snapshot: Snapshot) -> list[HotPassage]:
    parts, read = snapshot.parts, lru_cache(64)(store.parts.passages)

    def texts(document: str) -> list[Passage]:
        passages = read(parts[part_number(document, len(parts))].passages)
        return [passage for passage in passages if passage.document == document]

    manifests = in_parallel(store.parts.manifest, [part.manifest for part in parts])
    hot = [
        HotPassage(row.document, row.position, count, row.state == "baked", count >= BREAK_EVEN)
        for row, count in heat.of((row for rows in manifests for row in rows), texts).items()
    ]
    return sorted(hot, key=lambda each: (-each.questions, each.document, each.position))


def _grouped(wordings: Counter[str]) -> list[Unanswered]:
    counts, commonest = Counter[str](), dict[str, str]()
    for wording, count in wordings.most_common():
        counts[commonest.setdefault(" ".join(words(wording)) or wording, wording)] += count
    return [Unanswered(*each) for each in counts.most_common()]


def _rated(files: LogFiles, feedback: pa.Table) -> tuple[int, list[Disliked]]:
    """Returns how many logged answers have a rating, and those whose last is `down`."""
    ratings = feedback.sort_by("time").select(["id", "time", "rating", "comment"]).to_pylist()
    last = {rating["id"]: rating for rating in ratings}
    rated, disliked = set(), {}
    for _, table in files.tables() if last else ():  # an answer may be older than `since`
        for row in table.filter(IS_ANSWER & pc.field("id").isin(list(last))).to_pylist():
            rated.add(id := row["id"])
            if last[id]["rating"] == "down":
                when = last[id]["time"].isoformat(timespec="seconds")
                used = list(dict.fromkeys(p["document"] for p in row["passages"] if p["used"]))
                texts = row["question"], row["answer"], last[id]["comment"]
                disliked[id] = Disliked(id, when, *texts, used)
    return len(rated), sorted(disliked.values(), key=lambda d: last[d.id]["time"], reverse=True)
