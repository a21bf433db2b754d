"""What `unimask.inspect` returns."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from unimask.data import Graph
from unimask.data.graph import distinct_pairs
from unimask.diagnostics.effects import NodeEffects
from unimask.diagnostics.learned import Learned, LearnedOfGraphs
from unimask.diagnostics.learned_nodes import LearnedOfNodes
from unimask.diagnostics.survey import MaskFigures
from unimask.errors import InputError
from unimask.masks import Builder

if TYPE_CHECKING:
    from pandas import DataFrame


@dataclass(frozen=True, eq=False)
class Inspection:
    """The figures of some masks on one graph or collection and, for a run, of what it learned."""

    model: str | None
    """The config's name; None for masks alone."""
    graph: Graph = field(repr=False)
    sample: Graph = field(repr=False)
    """What the masks are built on: the graph itself, or some graphs of a collection."""
    split: str | None
    """None for data that a run only predicts on."""
    all_labels: bool
    noise: float | None
    masks: list[MaskFigures]
    builder: Builder = field(repr=False)
    training_memory: int | None = None
    """Bytes, for a config."""
    learned: Learned | None = field(default=None, repr=False)
    node: dict[str, Any] | None = None
    effects: NodeEffects | None = field(default=None, repr=False)

    def to_dict(self) -> dict[str, Any]:
        """What `unimask inspect --json` prints."""
        graph = self.graph
        content: dict[str, Any] = {
            "model": self.model,
            "data": graph.name,
            "level": graph.level,
            "graphs": graph.topology.graphs,
            "nodes": graph.nodes,
            "edges": graph.edges,
            "label_type": graph.label_type,
            "classes": len(graph.classes),
            "targets": list(graph.targets),
            "outputs": list(graph.outputs),
            "metric": graph.metric,
            "split": self.split,
            "all_labels": self.all_labels,
            "noise": self.noise,
            "training_memory": self.training_memory,
            "masks": [mask.to_dict() for mask in self.masks],
        }
        if graph.is_collection:
            sizes = {counted: _spread(counts) for counted, counts in self.sizes.items()}
            content["collection"] = {**sizes, "sampled_graphs": self.sample.topology.graphs}
        if self.learned:
            content["run"] = self.learned.figures
        if self.node:
            content["node"] = self.node
        if self.effects:
            content["graph"] = self.effects.to_dict()
        return content

    @cached_property
    def sizes(self) -> dict[str, np.ndarray]:
        """The `nodes` and the undirected `edges` of each graph."""
        topology = self.graph.topology
        lower_ends, _ = distinct_pairs(self.graph.edge_index.numpy(), self.graph.nodes)
        return {"nodes": topology.sizes, "edges": np.bincount(topology.batch[lower_ends], minlength=topology.graphs)}

    @property
    def graphs(self) -> "DataFrame":
        """A row per graph, by id: its size, and for a run the prediction for each graph that is scored."""
        if self.graph.level != "graph":
            raise InputError(f"graphs: {self.graph.name} has a label for each node. Read `nodes`.")
        columns: dict[str, Any] = dict(self.sizes)
        if isinstance(self.learned, LearnedOfGraphs):
            columns["prediction"] = list(map(self.learned.prediction_column.get, range(self.graph.items)))
        return _by_id(columns, self.graph)

    @property
    def nodes(self) -> "DataFrame":
        """A row per real node, by id: its figures under each mask, and for a run its prediction and mean gates."""
        if self.graph.level != "node":
            raise InputError(f"nodes: {self.graph.name} has a label for each graph. Read `graphs`.")
        columns: dict[str, Any] = {f"{key}({m.name})": values for m in self.masks for key, values in m.by_node.items()}
        if isinstance(learned := self.learned, LearnedOfNodes):
            columns |= {
                "degree": learned.degree,
                "homophily": learned.homophily,
                "prediction": learned.prediction_column,
            }
            columns |= {f"gate({name})": gates for name, gates in learned.mean_gates.items()}
        return _by_id(columns, self.sample)

    @property
    def gates(self) -> "DataFrame":
        """A row per real node, by id, and a column per (step, expert)."""
        gates = self._trained("gates").gates
        table = _by_id(gates, self.sample)
        return table.rename_axis(columns=["step", "expert"]) if gates else table

    def attention(self, nodes: str | int | Iterable[str | int]) -> "DataFrame":
        """The weights of these ids: a row per `step`, `expert`, `node`, entry (`set` and `read`) and `head`."""
        ids = nodes if isinstance(nodes, Iterable) and not isinstance(nodes, str) else [nodes]
        learned = self._trained("attention weights")
        try:
            rows = rows_of(self.sample, ids)
        except InputError as error:
            if self.sample.items < self.graph.items:
                error.add_note("Only a sample of the graphs is kept. inspect(node=ID) adds that node's graph to it.")
            raise
        return learned.attention(rows)

    def _trained(self, what: str) -> LearnedOfNodes:
        if self.graph.level != "node":
            raise InputError(f"The nodes of {self.graph.name} have no ids to list {what} by. Use inspect(graph=ID).")
        if not isinstance(self.learned, LearnedOfNodes):
            raise InputError(f"Only a trained model has {what}. Inspect a run folder, or the result of `run`.")
        return self.learned


def rows_of(graph: Graph, ids: Iterable[str | int]) -> list[int]:
    """Of nodes, or of graphs where those have the labels."""
    rows = {name: row for row, name in enumerate(graph.ids)}
    try:
        return [rows[str(name)] for name in ids]
    except KeyError as error:
        missing = error.args[0]
    for unread in graph.unread:
        if unread.id == missing:
            raise InputError(f"'{missing}' of {graph.name} has no prediction: {unread.reason}. Mend its row.")
    some = ", ".join(f"'{name}'" for name in graph.ids[:3])
    raise InputError(f"{graph.name} has no {graph.level} '{missing}'. Give one of its ids, such as {some}.")


def _by_id(columns: dict[Any, Any], graph: Graph) -> "DataFrame":
    """With its rows in the order in which the user gave them."""
    import pandas as pd

    table = pd.DataFrame(columns, pd.Index(graph.ids, name="id"))
    return table if graph.rows is None else table.iloc[graph.rows.argsort().numpy()]


def _spread(counts: np.ndarray) -> dict[str, float]:
    middle = {"median": float(np.median(counts)), "mean": float(counts.mean())}
    return {"least": int(counts.min()), **middle, "most": int(counts.max())}
