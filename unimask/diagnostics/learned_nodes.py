"""What a model learned where the nodes have the labels: where it is right, and what one node read."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from torch import Tensor

from unimask.diagnostics.labels import Labels
from unimask.diagnostics.learned import Learned
from unimask.diagnostics.reach import Reach
from unimask.diagnostics.scores import Scores, by_powers_of_two
from unimask.diagnostics.survey import mean
from unimask.masks import REAL, Column, Label, Tile, sparse

if TYPE_CHECKING:
    from pandas import DataFrame

STRONGEST = 5
HOMOPHILY_GROUPS = ["below 0", "0-20%", "20-40%", "40-60%", "60-80%", "80-100%"]


@dataclass(frozen=True, eq=False)
class LearnedOfNodes(Learned):
    """Nodes are rows of the graph that the model is bound to."""

    sampled: Scores
    """Those of that graph, with a prediction for every node."""

    @property
    def labels(self) -> Labels:
        return self.sampled.labels

    @property
    def predictions(self) -> Tensor:
        return self.sampled.predictions

    @cached_property
    def prediction_column(self) -> Any:
        """As in the table of `predict`."""
        return self.model.binding.task.report(self.predictions, self.graph.outputs)[0]

    @cached_property
    def mean_gates(self) -> dict[str, np.ndarray]:
        """Each expert's gate at each node, averaged over its steps."""
        experts = dict.fromkeys(expert for _, expert in self.gates)
        return {name: np.mean([g for (_, of), g in self.gates.items() if of == name], 0) for name in experts}

    @cached_property
    def degree(self) -> np.ndarray:
        return sparse.row_counts(self.graph.topology.adjacency) - 1

    @cached_property
    def homophily(self) -> np.ndarray:
        """The label consistency among a node's neighbours."""
        neighbours = Reach(Tile.of(self.graph.topology.adjacency), np.arange(self.graph.nodes))
        return self.labels.consistency(neighbours)

    def groups(self) -> dict[str, list[dict[str, Any]]]:
        fifths = np.where(np.isnan(self.homophily), -1, np.digitize(self.homophily, [0, 0.2, 0.4, 0.6, 0.8]))
        by_homophily = {name: fifths == number for number, name in enumerate(HOMOPHILY_GROUPS)}
        return {"by_degree": self._groups(by_powers_of_two(self.degree)), "by_homophily": self._groups(by_homophily)}

    def attention(self, nodes: list[int]) -> "DataFrame":
        """`Explanation.attention` in the user's own ids and class names."""
        table = self.explanation.attention(nodes)
        names = [self._name(*entry) for entry in zip(table["set"].tolist(), table["read"].tolist(), strict=True)]
        return table.assign(node=[self.graph.ids[row] for row in table["node"].tolist()], read=names)

    def explain(self, node: int) -> dict[str, Any]:
        """The `node` of the JSON."""
        weights = self.explanation.attention([node]).groupby(["step", "expert", "set", "read"], sort=False)["weight"]
        experts = []
        for (step, expert), of_expert in weights.mean().groupby(level=["step", "expert"], sort=False):
            largest = of_expert.iloc[np.argsort(-of_expert.abs(), kind="stable")[:STRONGEST]]
            strongest = [self._entry(node_set, row, weight) for (*_, node_set, row), weight in largest.items()]
            gate = float(self.gates[step, expert][node]) if (step, expert) in self.gates else None
            experts.append(
                {"step": step, "expert": expert, "gate": gate, "entries": len(of_expert), "strongest": strongest}
            )
        _, values = self.model.binding.task.report(self.predictions[[node]], self.graph.outputs)
        return {
            "id": self.graph.ids[node],
            "label": self.labels.label(node),
            **self.labels.prediction(values[0].numpy()),
            "degree": int(self.degree[node]),
            "homophily": mean(self.homophily[[node]]),
            "experts": experts,
        }

    def _groups(self, groups: dict[str, np.ndarray]) -> list[dict[str, Any]]:
        return [
            {
                "group": name,
                **self.sampled.of_group(inside),
                "gates": {expert: mean(gates[inside]) for expert, gates in self.mean_gates.items()},
            }
            for name, inside in groups.items()
            if inside.any()
        ]

    def _entry(self, node_set: str, row: int, weight: float) -> dict[str, Any]:
        label = self.labels.label(row) if node_set == REAL else None
        return {"set": node_set, "id": self._name(node_set, row), "label": label, "weight": float(weight)}

    def _name(self, node_set: str, row: int) -> str:
        """A real node's id, a label supernode's class, a column supernode's value, or else the row's number."""
        if node_set == REAL:
            return self.graph.ids[row]
        nodes = self.model.structure.node_sets[node_set]
        if isinstance(nodes, Column):
            members = self.model.structure.builder.members(node_set)
            return str(self.graph.columns[nodes.name].flat[members.indices[members.indptr[row]]])
        return self.graph.classes[row] if isinstance(nodes, Label) else str(row)
