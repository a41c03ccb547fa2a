"""Runs the stages that fill a draft in, and publishes it: at intervals, and at the end."""

import time

from lorakiln.pipelines import guards, stages
from lorakiln.pipelines.draft import Draft
from lorakiln.pipelines.order import Order
from lorakiln.pipelines.runner import Runner
from lorakiln.pipelines.tally import Tally
from lorakiln.pipelines.turns import bake_passages
from lorakiln.schemas.work import Setup
from lorakiln.store.lease import Lease


def fill_and_publish(
    draft: Draft, setup: Setup, order: Order, lease: Lease, runner: Runner, tally: Tally
) -> None:
    """The index comes first, so that publishing what is ready takes only manifests and a record."""
    resources = setup.config.resources
    due = time.monotonic() + resources.publish_every
    for stage, tasks in ((stages.EMBED, draft.embed_tasks), (stages.INDEX, draft.index_tasks)):
        for result in runner.run(stage, setup, tasks()):
            tally.add(result)
            draft.add_files(result.outcomes)

    augment, train = draft.augment_tasks(), draft.plan.train
    for result in bake_passages(runner, setup, augment, train, order.deadline, tally.pace()):
        tally.add(result)
        draft.add_passage_outcomes(result.outcomes)
        guards.check_failures(draft, resources.failure_budget)
        lease.require()
        # While all is retrained, the old recipe's adapters answer better than a few new ones.
        if time.monotonic() >= due and not tally.forecast.needs_allow_retrain:
            if not guards.objection(draft, order.gate):
                tally.publish()
            due = time.monotonic() + resources.publish_every

    tally.problems(draft.failures())
    if refusal := guards.objection(draft, order.gate):
        raise refusal
    tally.publish()
