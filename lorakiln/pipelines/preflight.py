"""Finds out what would end a bake later, before it has spent anything.

The lease has a part in this too: taking it tries the credentials, writing and conditional writes.
"""

import logging
import platform
import shutil

from lorakiln.augmentation.backends.choice import backend_for
from lorakiln.models.hub import find_exactly
from lorakiln.pipelines.plan import Plan
from lorakiln.schemas.work import Setup

log = logging.getLogger(__name__)


def check_models(setup: Setup, plan: Plan) -> None:
    config = setup.config
    if config.resources.cluster:  # its workers have caches, routes and keys of their own
        return
    if plan.train:
        find_exactly(config.base, setup.fingerprints.base, "base model", setup.stamps)
        # The workers warn too, but nobody sees their logs.
        if (platform.system(), platform.machine()) == ("Linux", "x86_64") and not shutil.which(
            "gcc"
        ):
            log.warning("gcc is missing: with it, a bake on this CPU is about twice as fast")
    if plan.augment:
        backend_for(setup).check()
