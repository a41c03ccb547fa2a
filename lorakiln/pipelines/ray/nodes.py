"""The nodes that a cluster has, and those that its autoscaler may add."""

from dataclasses import dataclass

import ray

from lorakiln.pipelines.ray.resources import Node
from lorakiln.schemas.errors import ConfigError

_LABELS = ("lorakiln/max-workers", "lorakiln/worker-cpus", "lorakiln/worker-gpus")
"""On the head. Ray doesn't tell a job what its autoscaler can start."""


@dataclass(frozen=True)
class Nodes:
    alive: dict[str, Node]
    """By id."""
    possible: list[Node]


def cluster_nodes() -> Nodes:
    found = [node for node in ray.nodes() if node["Alive"]]
    alive = {
        node["NodeID"]: Node(node["Resources"].get("CPU", 0), node["Resources"].get("GPU", 0))
        for node in found
    }
    head = next((node for node in found if _LABELS[0] in node["Labels"]), None)
    if head is None:
        return Nodes(alive, list(alive.values()))
    try:
        count, cpus, gpus = (int(head["Labels"][name]) for name in _LABELS)
    except (KeyError, ValueError):
        raise ConfigError(f"the head's labels {', '.join(_LABELS)} must all be numbers") from None
    return Nodes(alive, [alive[head["NodeID"]], *[Node(cpus, gpus)] * count])
