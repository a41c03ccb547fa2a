"""Leaves out five processes that serve only a cluster that is watched, or that can grow.

They would take a third of a small refresh. Ray has no switches for them, so these are patches of
its private parts, which last only as long as the embedded Ray. Where a release of Ray renames one,
the patch does nothing, and that process is back.
"""

import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

import ray


def _nothing(*_: object, **__: object) -> None:
    pass


@contextmanager
def without_monitors() -> Iterator[None]:
    """Has `ray.init` start no autoscaler, dashboard or log monitor, and only a minimal agent."""
    with (
        patch.multiple(
            "ray._private.node.Node",
            create=True,
            start_api_server=_nothing,
            start_monitor=_nothing,
            start_log_monitor=_nothing,
        ),
        patch("ray._private.utils.get_dashboard_dependency_error", ImportError, create=True),
    ):
        yield


class _OneNode:
    """Takes the place of Ray Data's autoscaler, which would ask an actor for the cluster's size."""

    try_trigger_scaling = on_executor_shutdown = _nothing

    def __init__(self, *_: object, **__: object) -> None:
        from ray.data import ExecutionResources

        self._resources = ExecutionResources.from_resource_dict(ray.cluster_resources())

    def get_total_resources(self) -> Any:
        return self._resources


@contextmanager
def without_data_actors() -> Iterator[None]:
    """Has Ray Data start no actors for the dashboard's statistics and for autoscaling."""
    internal = "ray.data._internal"
    with (
        patch.multiple(
            f"{internal}.stats._StatsManager",
            create=True,
            gen_dataset_id_from_stats_actor=lambda: uuid.uuid4().hex,
            register_dataset_to_stats_actor=_nothing,
            update_execution_metrics=_nothing,
            update_iteration_metrics=_nothing,
        ),
        patch(
            f"{internal}.execution.streaming_executor.create_cluster_autoscaler",
            _OneNode,
            create=True,
        ),
    ):
        yield
