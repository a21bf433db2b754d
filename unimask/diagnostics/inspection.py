"""What `unimask.inspect` returns."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from unimask.data import Graph
from unimask.diagnostics.learned import Learned
from unimask.diagnostics.survey import MaskFigures
from unimask.errors import InputError
from unimask.masks import Builder

if TYPE_CHECKING:
    from pandas import DataFrame


@dataclass(frozen=True, eq=False)
class Inspection:
    """The figures of some masks on one graph and, for a run, of what it learned."""

    model: str | None
    """The config's name; None for masks alone."""
    graph: Graph = field(repr=False)
    split: str
    all_labels: bool
    noise: float | None
    masks: list[MaskFigures]
    builder: Builder = field(repr=False)
    training_memory: int | None = None
    """Bytes, for a config."""
    learned: Learned | None = field(default=None, repr=False)
    node: dict[str, Any] | None = None

    def to_dict(self) -> dict[str, Any]:
        """What `unimask inspect --json` prints."""
        graph = self.graph
        content: dict[str, Any] = {
            "model": self.model,
            "data": graph.name,
            "nodes": graph.nodes,
            "edges": graph.edges,
            "label_type": graph.label_type,
            "classes": len(graph.classes),
            "targets": list(graph.targets),
            "metric": graph.metric,
            "split": self.split,
            "all_labels": self.all_labels,
            "noise": self.noise,
            "training_memory": self.training_memory,
            "masks": [mask.to_dict() for mask in self.masks],
        }
        if self.learned:
            content["run"] = self.learned.figures
        if self.node:
            content["node"] = self.node
        return content

    @property
    def nodes(self) -> "DataFrame":
        """A row per real node, by id: its figures under each mask, and for a run its prediction and mean gates."""
        columns: dict[str, Any] = {f"{key}({m.name})": values for m in self.masks for key, values in m.by_node.items()}
        if learned := self.learned:
            columns |= {
                "degree": learned.degree,
                "homophily": learned.homophily,
                "prediction": learned.prediction_column,
            }
            columns |= {f"gate({name})": gates for name, gates in learned.mean_gates.items()}
        return self._by_id(columns)

    @property
    def gates(self) -> "DataFrame":
        """A row per real node, by id, and a column per (step, expert)."""
        gates = self._trained("gates").gates
        table = self._by_id(gates)
        return table.rename_axis(columns=["step", "expert"]) if gates else table

    def attention(self, nodes: str | int | Iterable[str | int]) -> "DataFrame":
        """The weights of these ids: a row per `step`, `expert`, `node`, entry (`set` and `read`) and `head`."""
        ids = nodes if isinstance(nodes, Iterable) and not isinstance(nodes, str) else [nodes]
        return self._trained("attention weights").attention(rows_of(self.graph, ids))

    def _by_id(self, columns: dict[Any, Any]) -> "DataFrame":
        """With its rows in the order in which the user gave the nodes."""
        import pandas as pd

        table = pd.DataFrame(columns, pd.Index(self.graph.ids, name="id"))
        return table if self.graph.rows is None else table.iloc[self.graph.rows.argsort().numpy()]

    def _trained(self, what: str) -> Learned:
        if self.learned is None:
            raise InputError(f"Only a trained model has {what}. Inspect a run folder, or the result of `run`.")
        return self.learned


def rows_of(graph: Graph, ids: Iterable[str | int]) -> list[int]:
    rows = {name: row for row, name in enumerate(graph.ids)}
    try:
        return [rows[str(name)] for name in ids]
    except KeyError as missing:
        some = ", ".join(f"'{name}'" for name in graph.ids[:3])
        raise InputError(
            f"{graph.name} has no node '{missing.args[0]}'. Give one of its ids, such as {some}."
        ) from None
