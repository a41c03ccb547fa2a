"""Shortens the imports with which a worker's process begins."""

import gc
from importlib import import_module


def collect_seldom() -> None:
    """At its usual rate, the garbage collector takes a third of the time that imports do."""
    gc.set_threshold(50_000)


def preload() -> None:
    """Runs in the process that is to run the stages, while the driver is still getting ready."""
    collect_seldom()
    for module in ("ray.data", "lorakiln.pipelines.ray.actors"):
        import_module(module)
