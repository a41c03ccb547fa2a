"""The bake: scan -> plan -> embed -> index -> augment -> train -> commit."""

import logging
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from dataclasses import dataclass, replace
from functools import partial

from lorakiln.corpus.failures import Failures
from lorakiln.corpus.scan import Corpus, scan
from lorakiln.corpus.sharding import Workers
from lorakiln.pipelines import guards
from lorakiln.pipelines.backlog import Backlog
from lorakiln.pipelines.baseline import Baseline
from lorakiln.pipelines.builder import SnapshotBuilder
from lorakiln.pipelines.executor import EMBED, INDEX, Executor, StageRun, StageRunner
from lorakiln.pipelines.openlineage import Datasets, run_events
from lorakiln.pipelines.options import BakeOptions, called_with
from lorakiln.pipelines.pins import pin_models
from lorakiln.pipelines.planning import make_plan
from lorakiln.pipelines.report import Reporter
from lorakiln.progress import doing
from lorakiln.schemas.config import Config
from lorakiln.schemas.errors import InputError, LorakilnError, UnavailableError
from lorakiln.schemas.keys import UNUSED, Fingerprints
from lorakiln.schemas.results import BakeReport
from lorakiln.schemas.runs import Stale
from lorakiln.schemas.settings import resolve
from lorakiln.schemas.work import StageContext
from lorakiln.store.lease import Lease
from lorakiln.store.snapshots import OvertakenError
from lorakiln.store.store import Store

log = logging.getLogger(__name__)

ATTEMPTS = 3


@called_with(BakeOptions)
def bake(options: BakeOptions) -> BakeReport:
    """Makes the store hold exactly the documents in `sources`, training only what it lacks.

    `config` is a mapping of settings, the path of a YAML file, or a list of those in which later
    ones win. It overrides `preset`, or without one the store's recipe, or else `laptop-3`.
    `changed` may also be a list of ids. Within the failure budget, documents that can't be read
    raise nothing: the rest is committed, and the report's `stale` counts those that stay as stored.
    """
    deadline, changed = options.end_time(), options.changed_ids()
    store, reporter = Store(options.store), Reporter()
    with (
        run_events(options) as datasets,
        nullcontext() if options.dry_run else reporter.saving_to(store),
        Lease(store, "bake") as lease,
        StageRunner(lambda context: open_executor(context, lease), options.progress) as runner,
    ):
        if not options.dry_run:
            lease.await_turn()
        for _ in range(ATTEMPTS):
            with suppress(OvertakenError):  # a writer that loses plans again, and keeps its work
                attempt = _Bake(
                    options, changed, deadline, store, lease, runner, reporter, datasets
                )
                datasets.report = reporter.finish(attempt.run(), options.dry_run)
                return datasets.report
        raise UnavailableError(
            f"other writers keep committing to {store.uri}; this one's work is kept"
        )


@dataclass(frozen=True)
class _Bake:
    options: BakeOptions
    changed: list[str] | None
    deadline: float
    store: Store
    lease: Lease
    runner: StageRunner
    reporter: Reporter
    datasets: Datasets

    def run(self) -> SnapshotBuilder:
        options, baseline = self.options, Baseline(self.store)
        last = baseline.snapshot
        config = resolve(options.preset, last.recipe if last else None, options.settings)
        guards.check_gate(options.gate, config)
        with self.scan(baseline, config) as corpus:
            builder = self.plan(baseline, corpus, config)
            guards.warn_of_languages(builder)
            if options.dry_run:
                return builder
            if builder.forecast.up_to_date:
                self.finish_idle(builder)
                return builder
            self.write_passages(builder)
        backlog = Backlog(self.runner, builder, has_log=options.question_log is not None)
        backlog.check_room()
        backlog.check_base(last)
        # The index comes first, so that each later commit takes only manifests and a record.
        self.embed_and_index(builder)
        self.augment_and_train(builder, backlog)
        self.commit(builder, baseline)
        return builder

    @contextmanager
    def scan(self, baseline: Baseline, config: Config) -> Iterator[Corpus]:
        """Reads the sources, and tells the reporter what couldn't be read."""
        sources, known, uri = self.options.locations, baseline.known(config), self.store.uri
        only = baseline.selection(self.changed, config, sources)
        workers = None if self.options.dry_run else self.readers(baseline, config)
        with ExitStack() as stack:
            try:
                read = scan(sources, config.chunking, config.source, uri, only, known, workers)
                with doing("reading the sources"):
                    corpus = stack.enter_context(read)
            except InputError as error:
                if baseline.snapshot and baseline.was_baked_from(sources):  # or it is mistyped
                    everything = Stale("", baseline.snapshot.documents, str(error))
                    self.reporter.failures = Failures(stale=[everything])
                raise
            self.datasets.add_inputs(corpus.tables, config.source.pairs)
            self.reporter.problems(problem.message for problem in corpus.problems)
            self.reporter.failures = corpus.failures
            budget = config.resources.failure_budget
            guards.check_readable(corpus, self.options, baseline.snapshot, budget)
            yield corpus

    def readers(self, baseline: Baseline, config: Config) -> Workers:
        """Returns the workers that a scan may use. They need no model, so none is pinned yet."""
        context = StageContext(self.store.uri, config, Fingerprints(UNUSED, UNUSED, UNUSED))
        last = baseline.snapshot
        are_needed = last is None or last.recipe.chunking != config.chunking
        return Workers(partial(self.runner.read, context), are_needed)

    @doing("planning")
    def plan(self, baseline: Baseline, corpus: Corpus, config: Config) -> SnapshotBuilder:
        importing = self.options.augmentations is not None
        context = pin_models(self.store, config, baseline.snapshot, importing)
        context = replace(context, deadline=self.deadline)
        plan = make_plan(baseline, corpus, context, self.options, self.reporter.problems)
        self.reporter.builder = SnapshotBuilder(baseline, plan, self.reporter.stats)
        return self.reporter.builder

    def finish_idle(self, builder: SnapshotBuilder) -> None:
        """Ends a bake that has nothing to commit, and so needs no write access."""
        guards.check_committable(builder, self.options.gate)
        try:
            builder.record_sources()
        except LorakilnError as error:
            log.warning("the store doesn't record where its documents come from: %s", error)

    @doing("storing the passages")
    def write_passages(self, builder: SnapshotBuilder) -> None:
        guards.check_retraining(builder, self.options)
        guards.check_models(builder)
        if not self.lease.acquire():
            raise OvertakenError("another writer came between, and may have deleted files")
        builder.record_sources()
        builder.write_passages()

    def embed_and_index(self, builder: SnapshotBuilder) -> None:
        for stage, open_tasks in ((EMBED, builder.embed_tasks), (INDEX, builder.index_tasks)):
            while tasks := open_tasks():  # again, if the nodes that it had were lost
                for result in self.runner.run(StageRun((stage,), tasks), builder.context):
                    builder.add_files(result)

    def augment_and_train(self, builder: SnapshotBuilder, backlog: Backlog) -> None:
        for result in backlog.run():
            builder.add_passage_outcomes(result)
            guards.check_failures(builder)
            self.lease.require()
            if builder.is_commit_due() and not guards.refusal(builder, self.options.gate):
                builder.commit()

    @doing("committing")
    def commit(self, builder: SnapshotBuilder, baseline: Baseline) -> None:
        self.reporter.problems(builder.failures())
        guards.check_committable(builder, self.options.gate)
        builder.commit()
        self.store.damage.clear(baseline.notes)


def open_executor(context: StageContext, lease: Lease) -> AbstractContextManager[Executor]:
    """Connects to Ray, which a dry run or a bake with nothing to do never imports."""
    from lorakiln.pipelines.ray.executor import ray_executor

    return ray_executor(context.config.resources.cluster, lease.token)
