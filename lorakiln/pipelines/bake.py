"""sources -> passages -> plan -> embeddings -> index -> augmentation -> training -> commit"""

from collections.abc import Sequence
from contextlib import nullcontext, suppress

from lorakiln.corpus.scan import scan
from lorakiln.objects.locate import Location
from lorakiln.pipelines import guards
from lorakiln.pipelines.baseline import Baseline
from lorakiln.pipelines.draft import Draft
from lorakiln.pipelines.firing import fill_and_publish
from lorakiln.pipelines.forecast import forecast
from lorakiln.pipelines.journal import journalled
from lorakiln.pipelines.layout import lay_out
from lorakiln.pipelines.order import Order, changed_names, listed, time_in
from lorakiln.pipelines.pins import pin_models
from lorakiln.pipelines.plan import make_plan
from lorakiln.pipelines.preflight import check_models
from lorakiln.pipelines.runner import Runner
from lorakiln.pipelines.tally import Tally
from lorakiln.schemas.durations import Duration
from lorakiln.schemas.errors import UnavailableError
from lorakiln.schemas.results import BakeReport
from lorakiln.schemas.settings import Layers, resolve
from lorakiln.store.lease import Lease
from lorakiln.store.snapshots import OvertakenError
from lorakiln.store.store import Store

ATTEMPTS = 3


def bake(
    sources: Location | Sequence[Location],
    store: Location,
    config: Layers = None,
    *,
    preset: str | None = None,
    changed: Location | Sequence[str] | None = None,
    dry_run: bool = False,
    max_passages: int | None = None,
    deadline: Duration | None = None,
    allow_mass_delete: bool = False,
    allow_retrain: bool = False,
    retry_failed: bool = False,
    gate: float | None = None,
    progress: bool = True,
) -> BakeReport:
    """Makes the store hold exactly the documents in `sources`, training only what it lacks.

    `config` is a mapping of settings, the path of a YAML file, or a list of those in which later
    ones win. It overrides `preset`, or without one the store's recipe, or else the laptop preset.
    With `changed`, a list of ids or a file of ids or S3 events, only those documents are read.
    With a `gate`, nothing is committed unless the adapters answer that share of their probes.
    """
    order = Order(
        sources=listed(sources),
        deadline=time_in(deadline),
        changed=changed_names(changed),
        dry_run=dry_run,
        max_passages=max_passages,
        allow_mass_delete=allow_mass_delete,
        allow_retrain=allow_retrain,
        retry_failed=retry_failed,
        gate=gate,
        preset=preset,
        config=config,
    )
    target, tally = Store(store), Tally()
    with (
        nullcontext() if dry_run else journalled(target, tally),
        Lease(target, "bake") as lease,
        Runner(progress, lease.token) as runner,
    ):
        if not dry_run:
            lease.await_turn()
        for _ in range(ATTEMPTS):
            with suppress(OvertakenError):  # a writer that loses plans again, and keeps its work
                _attempt(order, target, lease, runner, tally)
                return tally.advised(tally.report(foreseen=dry_run))
        raise UnavailableError(
            f"other writers keep committing to {target.uri}; this one's work is kept"
        )


def _attempt(order: Order, store: Store, lease: Lease, runner: Runner, tally: Tally) -> None:
    baseline = Baseline(store)
    previous = baseline.snapshot
    settings = resolve(order.preset, previous.recipe if previous else None, order.config)
    guards.check_gate(order.gate, settings)
    selection = baseline.selection(order.changed, settings)
    with scan(order.sources, settings.chunking, settings.source, store.uri, selection) as corpus:
        tally.problems(problem.message for problem in corpus.problems)
        guards.check_readable(corpus, order, previous, settings.resources.failure_budget)
        setup = pin_models(store, settings, previous)
        layout = lay_out(baseline, corpus, setup, order)
        guards.check_deletions(layout, order, previous)
        plan = make_plan(store, baseline, layout, setup, order)
        draft = Draft(store, setup, baseline, plan)
        tally.begin(draft, outlook := forecast(baseline, plan, setup, draft.is_up_to_date()))
        if order.dry_run or outlook.up_to_date:
            if not order.dry_run and (refusal := guards.objection(draft, order.gate)):
                raise refusal
            return
        guards.check_retraining(outlook, order)
        check_models(setup, plan)
        if not lease.acquire():
            raise OvertakenError("another writer came between, and may have deleted files")
        for name in plan.spoiled:
            store.files.delete(name)
        draft.write_passages(corpus.spool)
    fill_and_publish(draft, setup, order, lease, runner, tally)
    store.damage.clear(baseline.notes)
