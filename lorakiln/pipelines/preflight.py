"""Finds out what would end a bake later, before it has spent anything.

The lease has a part in this too: taking it tries the credentials, writing and conditional writes.
"""

from lorakiln.models.hub import find_exactly
from lorakiln.pipelines.plan import Plan
from lorakiln.schemas.work import Setup


def check_models(setup: Setup, plan: Plan) -> None:
    config, fingerprints = setup.config, setup.fingerprints
    if config.resources.cluster:  # its workers have caches, routes and keys of their own
        return
    if plan.train:
        find_exactly(config.base, fingerprints.base, "base model")
    if plan.augment and config.augment.endpoint:
        from lorakiln.models.endpoint_writer import EndpointWriter  # slow to import

        EndpointWriter(config.augment, config.resources).check()
    elif plan.augment:
        find_exactly(config.augment, fingerprints.augment, "augmenter")
