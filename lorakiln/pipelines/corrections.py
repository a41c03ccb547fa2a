"""Adds, lists and removes corrections. Each change is one snapshot, and none needs Ray."""

import os
import time
from collections.abc import Container, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from itertools import count

from lorakiln.answering.snapshot import find_base
from lorakiln.corpus.pairs import OwnPair, given_pairs
from lorakiln.formats.text import normalized, one_line
from lorakiln.objects.locate import Location
from lorakiln.progress import StageProgress, Steps, doing
from lorakiln.queries.rewording import essence, is_same
from lorakiln.retrieval.catalog import Catalog
from lorakiln.schemas.adapter import Adapter
from lorakiln.schemas.errors import InputError
from lorakiln.schemas.keys import digest
from lorakiln.schemas.records import CORRECTION_ID, File, Fit, Pair, StoredCorrection
from lorakiln.schemas.results import Correction, CorrectionReport
from lorakiln.schemas.snapshot import Snapshot, tombstone_id
from lorakiln.store.lease import Lease
from lorakiln.store.parallel import in_parallel
from lorakiln.store.store import Store

MAX_CHARACTERS = 2000


def correct(
    question: str,
    answer: str,
    store: Location,
    *,
    document: str | None = None,
    replace: bool = False,
) -> CorrectionReport:
    """Makes `answer` the store's answer to the question and its rewordings, from now on.

    With `document`, the correction obeys filters as that does, and is in doubt once that
    changes. Without, it passes no filter.
    `replace` lets it take the place of a correction that gives the question another answer.
    """
    pair = OwnPair(one_line(question), normalized(answer), document, "the correction")
    return _add([pair], Store(store), replace, progress=False)


def correct_from(
    file: Location, store: Location, *, replace: bool = False, progress: bool = True
) -> CorrectionReport:
    """Applies `correct` to all rows of `question`, `answer` and maybe `document`, or to none."""
    return _add(given_pairs(os.fspath(file), "corrections"), Store(store), replace, progress)


def list_corrections(store: Location) -> list[Correction]:
    """Returns the corrections of the latest snapshot, the oldest first."""
    latest = (target := Store(store)).current()
    return _described(target, latest, target.corrections.read(latest.corrections))


def remove_correction(correction: str, store: Location) -> CorrectionReport:
    """Removes a correction, by its id or its question. Earlier snapshots keep it: see `erase`."""
    started, target = time.monotonic(), Store(store)
    target.current()
    with Lease(target, "correction") as lease:
        lease.acquire()
        held = target.corrections.read((latest := target.current()).corrections)
        found = [c for c in held if correction == c.id or is_same(correction, c.question)]
        if len(found) != 1:
            fault = f"{len(found)} corrections of" if found else "no correction"
            raise InputError(f"{target.uri} has {fault} {correction!r}; --list shows their ids")
        table = target.corrections.put([each for each in held if each not in found])
        record = target.snapshots.commit(latest.following("correct", corrections=table))
    removed = _described(target, record, found)
    return CorrectionReport(record.number, True, removed, 0, time.monotonic() - started)


def _add(pairs: list[OwnPair], store: Store, replacing: bool, progress: bool) -> CorrectionReport:
    started = time.monotonic()
    _merged(pairs, store, store.current(), replacing)  # bad input shouldn't even take the lease
    with Lease(store, "correction") as lease:
        lease.acquire()
        given, every = _merged(pairs, store, latest := store.current(), replacing)
        adapters = _adapters([each for each in every if not each.adapter], store, latest, progress)
        base = latest.fingerprints.warmed_up
        every = [
            replace(c, adapter=adapters[c.id], base=base) if c.id in adapters else c for c in every
        ]
        record = latest
        if (table := store.corrections.put(every)) != latest.corrections:
            lease.require()
            record = store.snapshots.commit(latest.following("correct", corrections=table))
    described, seconds = _described(store, record, given), time.monotonic() - started
    return CorrectionReport(record.number, record is not latest, described, len(adapters), seconds)


def _merged(
    pairs: list[OwnPair], store: Store, latest: Snapshot, replacing: bool
) -> tuple[list[StoredCorrection], list[StoredCorrection]]:
    """Returns the pairs as corrections, and all the corrections that the store would then have."""
    versions = store.parts.versions(latest.parts, (pair.document for pair in pairs))
    every = {each.id: each for each in store.corrections.read(latest.corrections)}
    alike: dict[str, set[str]] = {}
    for each in every.values():
        alike.setdefault(essence(each.question), set()).add(each.id)
    places: dict[str, str] = {}
    erased = {each.id for each in latest.tombstones}
    now = datetime.now(UTC).isoformat(timespec="seconds")
    for pair in pairs:
        _check(pair, store, latest, versions)
        rivals = alike.setdefault(essence(pair.question), set())
        same = [every[id] for id in sorted(rivals) if is_same(pair.question, every[id].question)]
        for other in [each for each in same if _conflict(pair, each)]:
            if other.id in places or not replacing:
                advice = "" if other.id in places else "; pass --replace, or remove that first"
                raise InputError(
                    f"{pair.place} conflicts with {places.get(other.id, other.id)}, which answers "
                    f"{other.question!r} with {other.answer!r}{advice}"
                )
            rivals.remove(every.pop(other.id).id)
        again = (each.id for each in same if each.document == pair.document)
        id = next(again, None) or _new_id(pair, every, erased)
        new = StoredCorrection(id, pair.question, pair.answer, pair.document, None, now, None, "")
        every[id] = replace(every.get(id, new), document_hash=versions.get(pair.document or ""))
        rivals.add(id)
        places.setdefault(id, pair.place)
    return [every[id] for id in places], [*every.values()]


def _new_id(pair: OwnPair, taken: Container[str], erased: Container[str]) -> str:
    """Returns an id that no correction has, nor had when it was erased."""
    ids = (CORRECTION_ID + digest(pair.question, pair.document, n)[:12] for n in count())
    return next(id for id in ids if id not in taken and tombstone_id(id) not in erased)


def _check(pair: OwnPair, store: Store, latest: Snapshot, versions: dict[str, str]) -> None:
    for name, text in (("question", pair.question), ("answer", pair.answer)):
        if not text.strip():
            raise InputError(f"{pair.place}: the {name} is empty")
        if len(text) > MAX_CHARACTERS:
            raise InputError(f"{pair.place}: the {name} has over {MAX_CHARACTERS:,} characters")
        if text.encode(errors="replace").decode() != text:
            raise InputError(f"{pair.place}: the {name} is not valid UTF-8")
    if pair.document is not None and pair.document not in versions:
        try:
            Catalog(store, latest).document(pair.document)
        except InputError as error:
            raise InputError(f"{pair.place}: {error}") from None


def _conflict(pair: OwnPair, other: StoredCorrection) -> bool:
    return pair.answer != other.answer and not other.is_apart_from(pair.document)


def _adapters(
    corrections: Sequence[StoredCorrection], store: Store, latest: Snapshot, progress: bool
) -> dict[str, File]:
    """Returns their adapters by their ids, and trains those that the store lacks."""
    if not corrections:
        return {}
    from lorakiln.models.chat import Chat
    from lorakiln.models.loading import load_language_model
    from lorakiln.training.corrections import RECIPE, train_corrections
    from lorakiln.training.model import PackedModel

    trainer = digest(latest.fingerprints.warmed_up, RECIPE.model_dump(exclude_defaults=True))
    keys = {c.id: digest("correction", c.id, c.question, c.answer, trainer) for c in corrections}
    found = zip(keys, in_parallel(store.adapters.find, keys.values()), strict=True)
    files = {id: stored.file for id, stored in found if stored}
    if not (lacking := [each for each in corrections if each.id not in files]):
        return files
    with Steps(progress), doing("loading the model"):
        folder = find_base(latest).folder
        chat, warmup = Chat.load(folder, latest.fingerprints.base), latest.warmup
        below = store.adapters.read(warmup.file) if warmup else None
        model = PackedModel.at("auto", load_language_model(folder, "auto"), chat, below)

    def put(trained: tuple[int, Adapter, Fit]) -> tuple[str, File]:
        n, adapter, fit = trained
        id = lacking[n].id
        return id, store.adapters.put(keys[id], adapter, fit, latest.recipe.base).file

    with StageProgress("Correcting", len(lacking), progress) as bar:
        pairs = [Pair(each.question, each.answer) for each in lacking]
        trained = train_corrections(model, chat, pairs, bar.advance)
        files |= dict(in_parallel(put, trained))
        bar.show(len(lacking))
    return files


def _described(
    store: Store, snapshot: Snapshot, corrections: Sequence[StoredCorrection]
) -> list[Correction]:
    versions = store.parts.versions(snapshot.parts, (each.document for each in corrections))
    return [
        Correction(c.id, c.question, c.answer, c.document, c.created, c.staleness(versions))
        for c in corrections
    ]
