"""Finds out what would end a bake later, before it has spent anything.

The lease has a part in this too: taking it tries the credentials, writing and conditional writes.
"""

from lorakiln.augmentation.backends.choice import backend_for
from lorakiln.models.hub import find_exactly
from lorakiln.pipelines.plan import Plan
from lorakiln.schemas.work import Setup


def check_models(setup: Setup, plan: Plan) -> None:
    config = setup.config
    if config.resources.cluster:  # its workers have caches, routes and keys of their own
        return
    if plan.train:
        find_exactly(config.base, setup.fingerprints.base, "base model", setup.stamps)
    if plan.augment:
        backend_for(setup).check()
