"""What makes two runs the same, and two graphs."""

import hashlib
import json
from dataclasses import replace
from typing import Any

from unimask.config.options import Config
from unimask.data import Graph
from unimask.data.links import LinkGraph


def run_identity(config: Config, graph: Graph, seed: int) -> dict[str, Any]:
    """All of these that decides a run's scores, as plain values. Their order counts: routers take experts in turn."""
    return identity(config, seed, graph_hash(config, graph), graph.metric)


def identity(config: Config, seed: int, hashed_graph: str, metric: str) -> dict[str, Any]:
    """The same from what a run folder keeps. Files may move, so the graph counts by its content."""
    content = config.model_dump(mode="json", exclude={"name", "about", "differs", "search"})
    content["data"] = {"task": config.data.task or "node", "split": content["data"]["split"], "metric": metric}
    del content["train"]["tensorboard"]
    return {"the first seed": seed, **content, "the hash of the graph": hashed_graph[:32]}


def graph_hash(config: Config, graph: Graph) -> str:
    """The graph's fingerprint, and its edge weights where they can count."""
    if graph.edge_weight is None or not config.model.edge_weights:
        return graph.fingerprint
    return hashlib.sha256(graph.fingerprint.encode() + graph.edge_weight.numpy().tobytes()).hexdigest()


def inputs_hash(config: Config, graph: Graph) -> str:
    """The same without labels and splits, which recognises a graph that is loaded for predictions."""
    if isinstance(graph, LinkGraph):
        graph = graph.whole
    return graph_hash(config, replace(graph, y=graph.y[:0], splits=(), public=None))


def difference(old: Any, new: Any, key: str = "") -> str | None:
    """The first way in which two identities differ, in words."""
    if not (isinstance(old, dict) and isinstance(new, dict)):
        return None if old == new else f"{key} was {json.dumps(old)} and is now {json.dumps(new)}"
    if list(old) != list(new):
        return difference(list(old), list(new), key)
    differences = (difference(old[name], new[name], f"{key}.{name}".lstrip(".")) for name in old)
    return next(filter(None, differences), None)
