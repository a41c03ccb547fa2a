"""Runs the stages that fill a draft in, and publishes it: at intervals, and at the end."""

import time

from lorakiln.pipelines import guards
from lorakiln.pipelines.backlog import Backlog
from lorakiln.pipelines.draft import Draft
from lorakiln.pipelines.order import Order
from lorakiln.pipelines.runner import Runner
from lorakiln.pipelines.stages import EMBED, INDEX, Flow
from lorakiln.pipelines.tally import Tally
from lorakiln.schemas.work import Setup
from lorakiln.store.lease import Lease


def fill_and_publish(
    draft: Draft, setup: Setup, order: Order, lease: Lease, runner: Runner, tally: Tally
) -> None:
    """The index comes first, so that publishing what is ready takes only manifests and a record."""
    resources = setup.config.resources
    due = time.monotonic() + resources.publish_every
    backlog = Backlog(runner, setup, draft.augment_tasks(), draft.plan.train)
    if time.time() < order.deadline:
        backlog.check_room()
    for stage, open_tasks in ((EMBED, draft.embed_tasks), (INDEX, draft.index_tasks)):
        while tasks := open_tasks():  # again, if the nodes that it had were lost
            for result in runner.run(Flow((stage,), tasks), setup):
                tally.add(result)
                draft.add_files(result.outcomes)

    for result in backlog.work_off(order.deadline, tally.pace()):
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
