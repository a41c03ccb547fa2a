"""sources -> passages -> plan -> augmentation -> training -> embeddings -> index -> commit"""

import os
from collections.abc import Sequence
from contextlib import closing

from lorakiln.corpus.scan import scan
from lorakiln.objects.locate import Location
from lorakiln.pipelines import guards, stages
from lorakiln.pipelines.draft import Draft, probe_recall
from lorakiln.pipelines.pins import pin_models
from lorakiln.pipelines.plan import make_plan
from lorakiln.pipelines.runner import Runner
from lorakiln.pipelines.tally import Tally
from lorakiln.schemas.errors import ConfigError, UnavailableError
from lorakiln.schemas.results import BakeReport
from lorakiln.schemas.settings import Layers, resolve
from lorakiln.schemas.work import Setup
from lorakiln.store.store import Store

COMMIT_ATTEMPTS = 3


def bake(
    sources: Location | Sequence[Location],
    store: Location,
    config: Layers = None,
    *,
    preset: str | None = None,
    dry_run: bool = False,
    max_passages: int | None = None,
    allow_mass_delete: bool = False,
    gate: float | None = None,
    progress: bool = True,
) -> BakeReport:
    """Makes the store hold exactly the documents in `sources`, training only what it lacks.

    `config` is a mapping of settings, the path of a YAML file, or a list of those in which later
    ones win. It overrides `preset`, or without one the store's recipe, or else the laptop preset.
    With a `gate`, nothing is committed unless the adapters answer that share of their probes.
    """
    sources = [sources] if isinstance(sources, str | os.PathLike) else list(sources)
    names = ", ".join(map(str, sources)) or "an empty list of sources"
    if max_passages is not None and max_passages < 0:
        raise ConfigError(f"max_passages must be 0 or more, not {max_passages}")
    target, tally = Store(store), Tally()
    with closing(Runner(progress)) as runner:
        for _ in range(COMMIT_ATTEMPTS):  # a writer that loses plans again, and keeps its work
            previous = target.snapshots.latest()
            settings = resolve(preset, previous.recipe if previous else None, config)
            guards.check_gate(gate, settings)
            with scan(sources, settings.chunking, settings.source, target.uri) as corpus:
                tally.problems(problem.message for problem in corpus.problems)
                guards.check_readable(corpus, names, previous, settings.resources.failure_budget)
                setup = pin_models(target, settings, previous)
                plan = make_plan(target, previous, corpus, setup.keys, max_passages)
                if not allow_mass_delete:
                    guards.check_deletions(plan.documents, previous, names)
                draft = Draft(target, setup, previous, plan)
                if dry_run:
                    tally.would_train(plan.train)
                    return tally.report(plan, draft.rows(), previous, committed=False)
                if plan.augment:
                    guards.check_endpoint(settings)
                target.mark()
                draft.write_passages(corpus.spool)
            _run_stages(runner, setup, draft, tally, attempted=len(plan.train))
            if gate:
                guards.check_probes(gate, probe_recall(draft.rows()))
            if snapshot := draft.publish(tally.baking_seconds):
                return tally.report(plan, draft.rows(), snapshot, snapshot is not previous)
    raise UnavailableError(f"other bakes keep committing to {target.uri}; this one's work is kept")


def _run_stages(runner: Runner, setup: Setup, draft: Draft, tally: Tally, attempted: int) -> None:
    augment = stages.AUGMENT_REMOTELY if setup.config.augment.endpoint else stages.AUGMENT
    tally.augmented(result := runner.run(augment, setup, draft.augment_tasks()))
    draft.add_passage_outcomes(result.outcomes)

    tally.trained(result := runner.run(stages.TRAIN, setup, draft.train_tasks()))
    draft.add_passage_outcomes(result.outcomes)
    tally.problems(failures := draft.failures())
    any_baked = any(row.adapter for row in draft.rows())
    guards.check_baked(failures, attempted, any_baked, setup.config.resources.failure_budget)

    tally.indexed(result := runner.run(stages.EMBED, setup, draft.embed_tasks()))
    draft.add_files(result.outcomes)
    tally.indexed(result := runner.run(stages.INDEX, setup, draft.index_tasks()))
    draft.add_files(result.outcomes)
