"""Trains a retrofit on Ray Train, and commits it."""

import time
from collections.abc import Sequence
from functools import partial
from itertools import islice
from os import PathLike

from lorakiln.answering.snapshot import SnapshotView
from lorakiln.objects.locate import Location
from lorakiln.progress import StageProgress
from lorakiln.schemas.asking import require_positive
from lorakiln.schemas.config import Resources
from lorakiln.schemas.errors import InputError, LorakilnError
from lorakiln.schemas.keys import digest
from lorakiln.schemas.records import File
from lorakiln.schemas.results import RetrofitReport
from lorakiln.schemas.settings import Layers, resolve
from lorakiln.store.lease import Lease
from lorakiln.store.store import Store

DEFAULT_STEPS, GROUPS_PER_STEP = 100, 2


def retrofit(
    store: Location,
    text: Location | Sequence[Location] = (),
    config: Layers = None,
    *,
    steps: int | None = None,
    reset: bool = False,
    progress: bool = True,
) -> RetrofitReport:
    """Trains what the mode `retro` needs, as a new snapshot. `reset` only drops that.

    It learns from the store's passages and pairs, or else from the sources in `text`. Of `config`,
    only `resources` counts. Run again after an interruption, it resumes.
    """
    require_positive("steps", steps)
    started, target, steps = time.monotonic(), Store(store), 0 if reset else steps or DEFAULT_STEPS
    sources = [text] if isinstance(text, str | PathLike) else list(text)
    resources = resolve(None, target.current().recipe, config).resources
    with Lease(target, "retrofit") as lease:
        lease.acquire()
        record = latest = (view := SnapshotView(store)).snapshot
        file = _trained(view, sources, steps, resources, progress) if steps else None
        if file != latest.retrofit:
            lease.require()
            record = target.snapshots.commit(latest.following("retrofit", retrofit=file))
    return RetrofitReport(record.number, record is not latest, steps, time.monotonic() - started)


def _trained(
    view: SnapshotView, sources: list[Location], steps: int, resources: Resources, progress: bool
) -> File:
    from lorakiln.experiments.retro.samples import Samples
    from lorakiln.experiments.retro.training import RetrofitTask, train_retrofit
    from lorakiln.pipelines.ray.train import run_data_parallel

    store, snapshot, count = view.store, view.snapshot, steps * GROUPS_PER_STEP
    samples, batches = Samples(view), []
    groups = samples.of_sources(sources, count) if sources else samples.of_store(count)
    with StageProgress("Retrieving", steps, progress) as bar:
        for _ in range(steps):
            batches.append(list(islice(groups, GROUPS_PER_STEP)))
            bar.advance(1)
    if not any(c.neighbours for batch in batches for g in batch for s in g for c in s.chunks):
        raise InputError(
            f"no chunk has a neighbour in {store.uri}; a retrofit needs a store of several "
            "documents, and passages that have a title or more than a sentence or two"
        )
    base = snapshot.fingerprints.base
    key = digest("retrofit", base, repr(batches), sorted(samples.learned))
    if not store.encoders.find_retrofit(key):
        task = RetrofitTask(store.uri, key, snapshot.recipe.base, base, batches, samples.learned)
        work = store.checkpoints(key)
        with StageProgress("Retrofitting", steps, progress) as bar:
            train, poll = partial(train_retrofit, task), lambda: bar.show(work.last_step())
            run_data_parallel(train, resources, GROUPS_PER_STEP, "retrofit", poll)
            bar.show(steps)
        work.clear()
    if not (file := store.encoders.find_retrofit(key)):
        raise LorakilnError(f"the retrofit ended, but isn't in {store.uri}; do workers see it?")
    return file
